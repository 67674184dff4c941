---
- name: Install vLLM, or find your own
  dflash.deploy.vllm_runtime:
    settings: "{{ __dflash }}"
  register: __dflash_runtime

- name: Install supervisord
  dflash.deploy.supervisor:
    settings: "{{ __dflash }}"
  when: __dflash_survey.service_manager == 'supervisord'
