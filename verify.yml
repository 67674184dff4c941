---
- name: Hold gpu_hosts to their gates again
  ansible.builtin.import_playbook: playbooks/verify.yml
