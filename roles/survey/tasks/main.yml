---
- name: Find the running server
  dflash.deploy.survey:
    replace: "{{ __dflash.replace }}"
    may_end: "{{ __dflash_may_end | default(false) }}"
    settings: "{{ __dflash }}"
  register: __dflash_survey
