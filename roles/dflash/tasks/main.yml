---
- name: Check the settings
  dflash.deploy.settings:
    operation: "{{ __dflash_operation | default('deploy') }}"
  register: __dflash_checked
  # One host's mistake ends the run before any host is touched.
  any_errors_fatal: true

- name: Keep the settings for the later plays
  ansible.builtin.set_fact:
    __dflash: "{{ __dflash_checked.settings }}"
