---
- name: Batch
  ansible.builtin.import_tasks: batch.yml

- name: Stop the old server, start vLLM and verify it
  dflash.deploy.cutover:
    settings: "{{ __dflash }}"
    release: "{{ __dflash_release.id }}"
    batch: "{{ __dflash_batch.hosts }}"
  register: __dflash_outcome
  when: __dflash_release is defined and __dflash_release.outcome is none and not __dflash_batch.halted
