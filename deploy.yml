---
- name: Move gpu_hosts to vLLM with DFlash
  ansible.builtin.import_playbook: playbooks/deploy.yml
