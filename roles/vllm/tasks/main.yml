---
- name: Install vLLM, fetch its image, or find your own
  dflash.deploy.vllm_runtime:
    vllm_version: "{{ __dflash.vllm_version }}"
    vllm_command: "{{ __dflash.vllm_command }}"
    vllm_image: "{{ __dflash.vllm_image }}"
    settings: "{{ __dflash }}"
  register: __dflash_runtime

- name: Show what is installed
  ansible.builtin.debug:
    msg: "{{ __dflash_runtime.msg }}"
  when: __dflash_runtime is changed  # noqa: no-handler
