---
- name: Write Prometheus's scrape targets
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  tasks:
    - name: Check the settings
      ansible.builtin.import_role:
        name: dflash.deploy.dflash
        rolespec_validate: false
      vars:
        __dflash_operation: prometheus

    - name: Targets
      ansible.builtin.import_role:
        name: dflash.deploy.prometheus
