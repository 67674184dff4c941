---
- name: Batch
  ansible.builtin.import_tasks: batch.yml

- name: Restore the original server, verify it, and take away the rest
  dflash.deploy.remove:
    settings: "{{ __dflash }}"
    batch: "{{ __dflash_batch.hosts }}"
  register: __dflash_outcome
