---
- name: Stage everything while the old server serves
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  tasks:
    - name: Check the settings
      ansible.builtin.import_role:
        name: dflash.deploy.dflash
        # The role checks its own argument spec, more strictly and without echoing secrets.
        rolespec_validate: false
      tags: [always]

    - name: Stage
      block:
        - name: Find SGLang
          ansible.builtin.import_role:
            name: dflash.deploy.survey
          vars:
            __dflash_may_end: true
          tags: [stage, weights]

        - name: Pass over the rest where nothing has changed since the last deploy
          when: __dflash_survey.plan is defined
          tags: [stage]
          block:
            - name: Keep the plan
              ansible.builtin.set_fact:
                __dflash_release: "{{ __dflash_survey.plan }}"

            - name: End the staging
              ansible.builtin.meta: end_host

        - name: Rsync the weights
          ansible.builtin.import_role:
            name: dflash.deploy.weights
          tags: [stage, weights]

        - name: Install vLLM
          ansible.builtin.import_role:
            name: dflash.deploy.vllm
          tags: [stage]

        - name: Render config.json
          ansible.builtin.import_role:
            name: dflash.deploy.drafter
          tags: [stage]

        - name: Plan vLLM's launch
          ansible.builtin.import_role:
            name: dflash.deploy.vllm
            tasks_from: release
          tags: [stage]
      always:
        # Ansible runs no later play once every host has failed.
        - name: Show how each host ended
          dflash.deploy.summary:
          run_once: true  # noqa: run-once[task]
          when: hostvars | dflash.deploy.none_is_staged(ansible_play_hosts_all)
          tags: [always]

- name: Cut over, a canary first
  hosts: "{{ lookup('dflash.deploy.rollout', 'heads') }}"
  gather_facts: false
  serial: "{{ lookup('dflash.deploy.rollout', 'serial') }}"
  ignore_unreachable: true
  tasks:
    - name: Pass over a host that is unchanged
      ansible.builtin.meta: end_host
      when: __dflash_survey.plan is defined

    - name: Switch this batch
      block:
        - name: Stop SGLang, and start vLLM
          ansible.builtin.import_role:
            name: dflash.deploy.cutover

        - name: Verify health and VRAM
          ansible.builtin.import_role:
            name: dflash.deploy.verify
      rescue:
        # A batch that failed outright would end the run before the summary, which fails these hosts.
        - name: Leave the failure to the summary
          ansible.builtin.meta: noop

- name: If the rollout halted, undo it where that is asked for
  hosts: "{{ lookup('dflash.deploy.rollout', 'heads') }}"
  gather_facts: false
  serial: "{{ lookup('dflash.deploy.rollout', 'undo_serial') }}"
  ignore_unreachable: true
  tasks:
    - name: Switch this batch back
      block:
        - name: Undo
          ansible.builtin.import_role:
            name: dflash.deploy.cutover
            tasks_from: undo
      rescue:
        - name: Leave the failure to the summary
          ansible.builtin.meta: noop

- name: Sum up
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  gather_facts: false
  roles:
    - role: dflash.deploy.summary
      tags: [always]
