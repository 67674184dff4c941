---
- name: Show how each host is doing
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  tasks:
    - name: Check the settings
      ansible.builtin.import_role:
        name: dflash.deploy.dflash
        rolespec_validate: false
      vars:
        __dflash_operation: status

    - name: Look at the server
      dflash.deploy.status:
        settings: "{{ __dflash }}"
      # The overview fails these hosts, once it has shown them all.
      ignore_unreachable: true
      failed_when: false

    - name: Overview
      ansible.builtin.import_role:
        name: dflash.deploy.overview
