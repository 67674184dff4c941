---
- name: Put the drafter on the host
  dflash.deploy.weights:
    settings: "{{ __dflash }}"
    kind: drafter
  register: __dflash_drafter

- name: Find the target on the host, or put it there
  dflash.deploy.weights:
    settings: "{{ __dflash }}"
    kind: target
    found: "{{ __dflash_survey.target | default(none) }}"
  register: __dflash_target

- name: Spread the weights from peer to peer
  dflash.deploy.weights_from_peers:
    settings: "{{ __dflash }}"
    models: "{{ [__dflash_drafter, __dflash_target] | selectattr('awaited', 'defined') | map(attribute='awaited') }}"
  when: __dflash_drafter.awaited is defined or __dflash_target.awaited is defined

- name: End the plan here, since check mode downloads no model
  ansible.builtin.meta: end_host
  when: __dflash_drafter.deferred is defined or __dflash_target.deferred is defined
