---
- name: Return gpu_hosts to their original server, and take away the rest
  ansible.builtin.import_playbook: playbooks/remove.yml
