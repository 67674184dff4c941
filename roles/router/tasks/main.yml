---
- name: Make the router an environment of its own
  ansible.builtin.command:
    argv: [python3, -m, venv, "/opt/dflash-router/{{ router_version }}"]
    creates: /opt/dflash-router/{{ router_version }}/bin/pip

- name: Install vllm-router
  ansible.builtin.command:
    argv: ["/opt/dflash-router/{{ router_version }}/bin/pip", install, --quiet, "vllm-router=={{ router_version }}"]
    creates: /opt/dflash-router/{{ router_version }}/bin/vllm-router

- name: Write its unit
  ansible.builtin.template:
    src: dflash-router.service.j2
    dest: /etc/systemd/system/dflash-router.service
    mode: "0644"
  register: __router_unit

- name: Run it, now and at boot
  ansible.builtin.systemd_service:
    name: dflash-router
    enabled: true
    daemon_reload: "{{ __router_unit is changed }}"
    state: "{{ 'restarted' if __router_unit is changed else 'started' }}"
  # In check mode systemd has not been given the new unit.
  when: not (ansible_check_mode and __router_unit is changed)

- name: Wait until it has found its workers
  ansible.builtin.wait_for:
    host: "{{ router_listen }}"
    port: "{{ router_port }}"
    timeout: 120
    msg: The router does not listen, most likely because a worker is not healthy. See journalctl -u dflash-router.
  when: not ansible_check_mode
