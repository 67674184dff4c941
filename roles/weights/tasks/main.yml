---
- name: Rsync the drafter's weights to the host, and verify their checksum
  dflash.deploy.weights:
    kind: drafter
    drafter: "{{ __dflash.drafter }}"
    drafter_remote_src: "{{ __dflash.drafter_remote_src }}"
    drafter_sha256: "{{ __dflash.drafter_sha256 }}"
    settings: "{{ __dflash }}"
  register: __dflash_drafter

- name: Find the target on the host, or rsync it there
  dflash.deploy.weights:
    kind: target
    found: "{{ __dflash_survey.target | default(none) }}"
    target: "{{ __dflash.target }}"
    target_remote_src: "{{ __dflash.target_remote_src }}"
    settings: "{{ __dflash }}"
  register: __dflash_target

- name: Spread the weights from peer to peer
  dflash.deploy.weights_from_peers:
    settings: "{{ __dflash }}"
    models: "{{ [__dflash_drafter, __dflash_target] | selectattr('awaited', 'defined') | map(attribute='awaited') }}"
  when: __dflash_drafter.awaited is defined or __dflash_target.awaited is defined

- name: End the plan here, since check mode downloads no model
  ansible.builtin.meta: end_host
  when: __dflash_drafter.deferred is defined or __dflash_target.deferred is defined
