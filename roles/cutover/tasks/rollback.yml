---
- name: Return to the previous release and verify it
  dflash.deploy.rollback:
    settings: "{{ __dflash }}"
  register: __dflash_outcome
