---
# plugin_utils/_controller/ansible_internals.py is the reason for the ceiling.
requires_ansible: ">=2.19.4,<2.23"
plugin_routing:
  modules:
    drafter_folder:
      action_plugin: dflash.deploy._on_host
    log_info:
      action_plugin: dflash.deploy._on_host
    release_info:
      action_plugin: dflash.deploy._on_host
    safetensors_info:
      action_plugin: dflash.deploy._on_host
    server_info:
      action_plugin: dflash.deploy._on_host
    status:
      action_plugin: dflash.deploy._on_host
