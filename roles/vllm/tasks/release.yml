---
- name: In a model group, work out the head's command for the followers to take over
  dflash.deploy.release:
    <<: &release
      service_manager: "{{ __dflash_survey.service_manager }}"
      steps:
        drafter: "{{ __dflash_drafter }}"
        target: "{{ __dflash_target }}"
        runtime: "{{ __dflash_runtime }}"
        config: "{{ __dflash_config }}"
        drafter_folder: "{{ __dflash_drafter_folder }}"
      listen: "{{ __dflash.listen }}"
      port: "{{ __dflash.port }}"
      gpus: "{{ __dflash.gpus }}"
      concurrency: "{{ __dflash.concurrency }}"
      settings: "{{ __dflash }}"
    leads: true
  when: __dflash.group_hosts != [] and __dflash.place == 0

- name: Check that each follower matches its head and fits in VRAM, and record its part
  dflash.deploy.release: *release
  when: __dflash.place > 0

- name: Work out vLLM's command, check that it fits in VRAM, and record it as a release
  dflash.deploy.release: *release
  register: __dflash_release
  when: __dflash.place == 0

- name: End the plan here, since check mode downloads no model
  ansible.builtin.meta: end_host
  when: __dflash_release.deferred | default(false)
