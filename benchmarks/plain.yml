---
# What an operator would write in an afternoon. It is the baseline, not an example to follow.
- name: Replace SGLang with vLLM
  hosts: gpu_hosts
  gather_facts: false
  serial: 1
  tasks:
    - name: Stop SGLang
      ansible.builtin.systemd_service:
        name: sglang
        state: stopped
        enabled: false

    - name: Copy the drafter  # noqa: command-instead-of-module
      ansible.builtin.command:
        argv:
          - rsync
          - -a
          - --rsh=ssh {{ ansible_ssh_common_args }}
          - "{{ plain_drafter }}/"
          - "{{ inventory_hostname }}:/srv/drafter/"
      delegate_to: localhost
      vars:
        ansible_become: false
      changed_when: true

    - name: Write the unit
      ansible.builtin.template:
        src: vllm.service.j2
        dest: /etc/systemd/system/vllm.service
        mode: "0644"

    - name: Start vLLM
      ansible.builtin.systemd_service:
        name: vllm
        state: started
        daemon_reload: true

    - name: Wait for it
      ansible.builtin.uri:
        url: http://127.0.0.1:30000/health
      register: health
      until: health.status == 200
      retries: 60
      delay: 1
