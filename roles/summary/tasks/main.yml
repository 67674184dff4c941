---
- name: Show how each host ended
  dflash.deploy.summary:
  run_once: true  # noqa: run-once[task]
  register: __dflash_summary

- name: Fail where a host did not end as asked
  ansible.builtin.fail:
    msg: "{{ inventory_hostname }}: {{ __dflash_summary.hosts[inventory_hostname].problem }}"
  when: __dflash_summary.hosts[inventory_hostname].problem is not none
