---
- name: Size up this batch
  ansible.builtin.import_tasks: batch.yml

- name: Switch
  block:
    # Ansible fixes a play's batches before the first, so the canaries after a failed one come out of the next batch.
    - name: After a failed canary, switch one host at a time until one passes
      dflash.deploy.cutover:
        release: "{{ __dflash_release.id }}"
        settings: "{{ __dflash }}"
      throttle: 1
      register: __dflash_canary
      when:
        - __dflash_batch.needs_canary
        - inventory_hostname | dflash.deploy.is_next_canary(ansible_play_hosts_all, ansible_play_batch)

    - name: Size up the rest of this batch
      ansible.builtin.import_tasks: batch.yml
      when: __dflash_batch.needs_canary

    - name: Bring the compile caches of a like host that has passed
      dflash.deploy.compile_caches:
        release: "{{ __dflash_release.id }}"
        settings: "{{ __dflash }}"
      when:
        - __dflash.share_compile_caches and ansible_play_hosts_all | length > 1
        - __dflash_release.id is defined and __dflash_release.outcome is none
        - __dflash_canary is skipped and not __dflash_batch.halted

    # One task, so that the host can finish it alone. Its phases are prepare (arm the guard, drain), stop, start,
    # measure, judge and commit. If one fails, the old server is put back. The units that it writes are in ../templates.
    - name: Stop SGLang, start vLLM, and verify health, VRAM and speculation
      dflash.deploy.cutover:
        release: "{{ __dflash_release.id }}"
        batch: "{{ __dflash_batch.hosts }}"
        balancers: "{{ __dflash.balancers }}"
        drain_timeout: "{{ __dflash.drain_timeout }}"
        start_timeout: "{{ __dflash.start_timeout }}"
        min_acceptance: "{{ __dflash.min_acceptance }}"
        min_speedup: "{{ __dflash.min_speedup }}"
        settings: "{{ __dflash }}"
      register: __dflash_outcome
      when:
        - __dflash_release.id is defined and __dflash_release.outcome is none
        - not __dflash_release.deferred | default(false)
        - __dflash_canary is skipped and not __dflash_batch.halted
  always:
    - name: Keep the canary's outcome
      ansible.builtin.set_fact:
        __dflash_outcome: "{{ __dflash_canary }}"
      when: __dflash_canary is not skipped
