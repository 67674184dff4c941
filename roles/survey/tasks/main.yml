---
- name: Find the running server
  dflash.deploy.survey:
    settings: "{{ __dflash }}"
  register: __dflash_survey
