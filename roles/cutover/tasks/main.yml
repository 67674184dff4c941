---
- name: Size up this batch
  ansible.builtin.import_tasks: batch.yml

# One task, so that the host can finish it alone. Its phases are prepare (arm the guard, drain), stop, start, measure,
# judge and commit. If one fails, the old server is put back. The units that it writes are in ../templates.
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
  when: __dflash_release is defined and __dflash_release.outcome is none and not __dflash_batch.halted
