---
- name: Decide whether the rollout goes on
  ansible.builtin.set_fact:
    __dflash_batch: "{{ hostvars | dflash.deploy.batch(ansible_play_hosts_all, ansible_play_batch) }}"
  run_once: true  # noqa: run-once[task]
