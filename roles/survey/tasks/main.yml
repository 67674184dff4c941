---
- name: Find the running server
  dflash.deploy.survey:
    replace: "{{ __dflash.replace }}"
    settings: "{{ __dflash }}"
  register: __dflash_survey
