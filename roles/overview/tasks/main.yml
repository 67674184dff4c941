---
- name: Show what was found
  dflash.deploy.overview:
    of: "{{ __dflash.operation }}"
  run_once: true  # noqa: run-once[task]
  register: __dflash_overview

- name: Fail where a host has a problem
  ansible.builtin.fail:
    msg: "{{ inventory_hostname }}: {{ __dflash_overview.hosts[inventory_hostname].problem }}"
  when: __dflash_overview.hosts[inventory_hostname].problem is not none
