---
- name: List releases and history
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  tasks:
    - name: Settings
      ansible.builtin.import_role:
        name: dflash.deploy.dflash
        rolespec_validate: false
      vars:
        __dflash_operation: rollback

    - name: Read what the host has recorded
      dflash.deploy.release_info:
        settings: "{{ __dflash }}"
      register: __dflash_recorded

    - name: Show it
      ansible.builtin.debug:
        msg: "{{ __dflash_recorded.text }}"
