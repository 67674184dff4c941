---
- name: Read the metadata of the drafter's .safetensors
  dflash.deploy.safetensors_info:
    path: "{{ __dflash_drafter.model.path }}"
    python: "{{ __dflash_runtime.python | default(none) }}"
    account: "{{ __dflash_survey.account | default(none) }}"
  register: __dflash_header
  # In check mode the weights may not have been sent, and the controller's reading serves.
  when: __dflash_drafter.on_host | default(false)

- name: Rebuild the drafter's config from that metadata
  dflash.deploy.drafter_config:
    tensors: "{{ __dflash_header.tensors | default(__dflash_drafter.header.tensors) }}"
    drafter: "{{ __dflash_drafter.model }}"
    target: "{{ __dflash_target.model }}"
    python: "{{ __dflash_runtime['command' if __dflash.vllm_image else 'python'] | default(none) }}"
    drafter_config: "{{ __dflash.drafter_config }}"
    calibrate: "{{ __dflash.calibrate }}"
    passed: "{{ __dflash_survey.passed_drafters | default([]) }}"
    settings: "{{ __dflash }}"
  register: __dflash_config
  # A plan goes on past a step's problem, in order to list the others too.
  when: __dflash_drafter.model is defined and __dflash_target.model is defined

- name: Give the drafter a folder of its own
  dflash.deploy.drafter_folder:
    id: "{{ __dflash_config.id }}"
    files: "{{ __dflash_drafter.model.files }}"
    config: "{{ __dflash_config.config }}"
    prefix: "{{ __dflash_config.prefix if __dflash_config.is_kept else omit }}"
    settings: "{{ __dflash }}"
  register: __dflash_drafter_folder
  when: __dflash_config.config is defined

- name: Render config.json
  ansible.builtin.template:
    src: config.json.j2
    dest: "{{ __dflash_drafter_folder.path }}/config.json"
    mode: "0644"
  vars:
    drafter_config: "{{ __dflash_config.config }}"
    drafter_config_is_kept: "{{ __dflash_config.is_kept }}"
  # The template module would take two round trips to find that out.
  when: not __dflash_drafter_folder.has_config | default(true)
