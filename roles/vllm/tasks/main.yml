---
- name: Install vLLM, or find your own
  dflash.deploy.vllm_runtime:
    settings: "{{ __dflash }}"
  register: __dflash_runtime
