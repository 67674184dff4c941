---
- name: Look at the hosts
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  tasks:
    - name: List the servers and GPUs
      dflash.deploy.server_info:
      register: __dflash_found

    - name: Show them
      ansible.builtin.debug:
        var: __dflash_found
