---
- name: Run vllm-router in front of the fleet
  hosts: routers
  gather_facts: false
  roles:
    - role: dflash.deploy.router
