---
- name: Stop the old server, start vLLM and verify it
  dflash.deploy.cutover:
    settings: "{{ __dflash }}"
    release: "{{ __dflash_release.id }}"
  register: __dflash_outcome
