---
- name: Batch
  ansible.builtin.import_tasks: batch.yml

- name: Return to what served before this run, and verify it
  dflash.deploy.rollback:
    settings: "{{ __dflash | combine({'rollback_to': __dflash_outcome.replaced_id}) }}"
    batch: "{{ __dflash_batch.hosts }}"
  register: __dflash_undone
  when: __dflash.rollback_on_halt and __dflash_batch.halted and __dflash_outcome.replaced_id is defined
