---
- name: Prepare
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  tasks:
    - name: Check the settings
      ansible.builtin.import_role:
        name: dflash.deploy.dflash
        rolespec_validate: false
      vars:
        __dflash_operation: restart

- name: Restart in batches, until too many hosts fail
  hosts: "{{ lookup('dflash.deploy.rollout', 'heads') }}"
  gather_facts: false
  serial: "{{ lookup('dflash.deploy.rollout', 'serial') }}"
  ignore_unreachable: true
  tasks:
    - name: Switch this batch
      block:
        - name: Restart
          ansible.builtin.import_role:
            name: dflash.deploy.cutover
            tasks_from: restart
      rescue:
        # A batch that failed outright would end the run before the summary, which fails these hosts.
        - name: Leave the failure to the summary
          ansible.builtin.meta: noop

- name: Sum up
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  roles:
    - role: dflash.deploy.summary
