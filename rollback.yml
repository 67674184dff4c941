---
- name: Return gpu_hosts to their previous release
  ansible.builtin.import_playbook: playbooks/rollback.yml
