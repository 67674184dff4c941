---
# meta/argument_specs.yml describes each setting. An empty one is taken from the running server, or not needed.

# What to deploy
dflash_drafter:
dflash_target:
dflash_drafter_remote_src: false
dflash_target_remote_src: false
dflash_drafter_sha256:
dflash_drafter_repo:
dflash_drafter_sibling:
dflash_drafter_config: {}
dflash_calibrate: false
dflash_calibrate_timeout: 3600

# What clients see
dflash_listen:
dflash_port:
dflash_api_key:

# How vLLM runs
dflash_device: cuda
dflash_gpus: []
dflash_vllm_version:
dflash_vllm_command:
dflash_vllm_args: {}
dflash_vllm_env: {}
dflash_service_manager: auto

# The cutover and its gate
dflash_probe_prompts:
  - Write a Python function that merges two sorted lists into one, with a docstring and three tests.
  - A train leaves at 9:00 at 80 km/h, and another follows at 10:00 at 120 km/h. When does it catch up? Show each step.
  - Solve 3x + 2y = 16 and 5x - y = 5, step by step.
  - Write a SQL query that finds each customer's most recent order, and explain it.
  - Explain what happens between typing an address into a browser and seeing the page.
  - Write a JSON array of five planets, each with its name, its diameter in km and its number of moons.
dflash_probe_max_tokens: 256
dflash_min_acceptance: 2.0
dflash_min_speedup:
dflash_may_lose: []
dflash_start_timeout: 1800
dflash_confirm_timeout: 120
dflash_drain_timeout: 30

# Hosts and fleets
dflash_replace: auto
dflash_rollback_to: previous
dflash_keep_releases: 5
dflash_serial: ["1", "25%"]
dflash_max_failures: "0"
dflash_rollback_on_halt: false
dflash_weights_from_peers: false
dflash_weights_from_hub: false
dflash_instance: default
dflash_root:
dflash_report_dir:

# After the deploy
dflash_log_lines: 50
dflash_prometheus_targets: dflash-targets.json

# Load balancers
dflash_balancers: []
dflash_balancer_backend:
dflash_balancer_hooks: {}
dflash_take_out_last: false
