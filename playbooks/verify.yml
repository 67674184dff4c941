---
- name: Hold each host to its gate again
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  tasks:
    - name: Check the settings
      ansible.builtin.import_role:
        name: dflash.deploy.dflash
        rolespec_validate: false
      vars:
        __dflash_operation: verify

    - name: Look at the server, and send it the probes
      dflash.deploy.status:
        settings: "{{ __dflash }}"
        probe: true
      # The overview fails these hosts, once it has shown them all.
      ignore_unreachable: true
      failed_when: false

    - name: Overview
      ansible.builtin.import_role:
        name: dflash.deploy.overview
