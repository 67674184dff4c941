---
- name: Read where the server listens
  dflash.deploy.release_info:
    settings: "{{ __dflash }}"
  # The overview fails these hosts, once it has written the others.
  ignore_unreachable: true
  failed_when: false

- name: Overview
  ansible.builtin.import_role:
    name: dflash.deploy.overview
