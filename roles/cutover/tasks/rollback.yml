---
- name: Batch
  ansible.builtin.import_tasks: batch.yml

- name: Return to the previous release and verify it
  dflash.deploy.rollback:
    settings: "{{ __dflash }}"
    batch: "{{ __dflash_batch.hosts }}"
  register: __dflash_outcome
