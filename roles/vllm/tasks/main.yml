---
- name: Install vLLM, or find your own
  dflash.deploy.vllm_runtime:
    settings: "{{ __dflash }}"
  register: __dflash_runtime

- name: Show what is installed
  ansible.builtin.debug:
    msg: "{{ __dflash_runtime.msg }}"
  when: __dflash_runtime is changed  # noqa: no-handler
