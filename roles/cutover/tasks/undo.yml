---
- name: Size up this batch
  ansible.builtin.import_tasks: batch.yml

- name: Return to what served before this run, and verify it
  dflash.deploy.rollback:
    rollback_to: "{{ __dflash_outcome.replaced_id }}"
    rollout_halted: true
    batch: "{{ __dflash_batch.hosts }}"
    balancers: "{{ __dflash.balancers }}"
    drain_timeout: "{{ __dflash.drain_timeout }}"
    start_timeout: "{{ __dflash.start_timeout }}"
    settings: "{{ __dflash }}"
  when: __dflash.rollback_on_halt and __dflash_batch.halted and __dflash_outcome.replaced_id is defined
