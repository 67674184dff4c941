---
- name: Plan the new release, check it and record it
  dflash.deploy.release:
    settings: "{{ __dflash }}"
    service_manager: "{{ __dflash_survey.service_manager }}"
    steps:
      drafter: "{{ __dflash_drafter }}"
      target: "{{ __dflash_target }}"
      runtime: "{{ __dflash_runtime }}"
      config: "{{ __dflash_config }}"
      drafter_folder: "{{ __dflash_drafter_folder }}"
  register: __dflash_release
