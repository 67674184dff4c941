---
- name: Read the drafter's metadata
  dflash.deploy.safetensors_info:
    path: "{{ __dflash_drafter.model.path }}"
    python: "{{ __dflash_runtime.python | default(none) }}"
  register: __dflash_header
  # In check mode the weights may not have been sent, and the controller's reading serves.
  when: __dflash_drafter.on_host | default(false)

- name: Work out the drafter's config
  dflash.deploy.drafter_config:
    settings: "{{ __dflash }}"
    tensors: "{{ __dflash_header.tensors | default(__dflash_drafter.header.tensors) }}"
    drafter: "{{ __dflash_drafter.model }}"
    target: "{{ __dflash_target.model }}"
    python: "{{ __dflash_runtime.python | default(none) }}"
  register: __dflash_config
  # A plan goes on past a step's problem, in order to list the others too.
  when: __dflash_drafter.model is defined and __dflash_target.model is defined

- name: Give the drafter a folder of its own
  dflash.deploy.drafter_folder:
    settings: "{{ __dflash }}"
    id: "{{ __dflash_config.id }}"
    files: "{{ __dflash_drafter.model.files }}"
    config: "{{ __dflash_config.config }}"
  register: __dflash_drafter_folder
  when: __dflash_config.config is defined

- name: Write config.json
  ansible.builtin.template:
    src: config.json.j2
    dest: "{{ __dflash_drafter_folder.path }}/config.json"
    mode: "0644"
  vars:
    drafter_config: "{{ __dflash_config.config }}"
  # The template module would take two round trips to find that out.
  when: not __dflash_drafter_folder.has_config | default(true)
