---
- name: Record the new release
  dflash.deploy.release:
    settings: "{{ __dflash }}"
    service_manager: "{{ __dflash_survey.service_manager }}"
    staged:
      target: "{{ __dflash_target.model.path }}"
      target_name: "{{ __dflash_target.model.name }}"
      drafter: "{{ __dflash_drafter_folder.path }}"
      speculative_tokens: "{{ __dflash_config.speculative_tokens }}"
      weights_mib: "{{ __dflash_target.model.mib + __dflash_drafter.model.mib }}"
      vllm_command: "{{ __dflash_runtime.command }}"
      vllm_version: "{{ __dflash_runtime.version }}"
  register: __dflash_release

- name: Show the new release
  ansible.builtin.debug:
    msg: "{{ __dflash_release.id }} runs as {{ __dflash_release.user }}: {{ __dflash_release.command }}"
  when: __dflash_release is changed  # noqa: no-handler
