---
- name: Show how gpu_hosts are doing
  ansible.builtin.import_playbook: playbooks/status.yml
