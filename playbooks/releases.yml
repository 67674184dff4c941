---
- name: List releases and history
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  tasks:
    - name: Check the settings
      ansible.builtin.import_role:
        name: dflash.deploy.dflash
        rolespec_validate: false
      vars:
        __dflash_operation: releases

    - name: Read what the host has recorded
      dflash.deploy.release_info:
        settings: "{{ __dflash }}"
      # The overview fails these hosts, once it has shown them all.
      ignore_unreachable: true
      failed_when: false

    - name: Overview
      ansible.builtin.import_role:
        name: dflash.deploy.overview
