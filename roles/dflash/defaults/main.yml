---
# `make docs` writes this file from module_utils/_core/settings.py.

# The drafter: a file or folder on the controller, or a hub id. A deploy with speculation requires it.
dflash_drafter: null

# With false, plain vLLM is deployed, and no drafter is needed.
dflash_speculation: true

# The target model: a folder on the controller, or a hub id. By default, the running server's model.
dflash_target: null

# The drafter's path is on the host already, and is used in place.
dflash_drafter_remote_src: false

# The target's path is on the host already, and is used in place.
dflash_target_remote_src: false

# The checksum that the drafter's weights must have.
dflash_drafter_sha256: null

# The hub id that a bare drafter file came from.
dflash_drafter_repo: null

# A similar drafter's config.json on the controller, or its hub id. Its fields are used as guesses.
dflash_drafter_sibling: null

# Fields to set in the rebuilt config.json. Nested ones are merged.
dflash_drafter_config: {}

# Measure the config's guessed fields on the probe prompts, in staging, once for each drafter and target.
dflash_calibrate: false

# Seconds after which calibration settles for the best that it has found.
dflash_calibrate_timeout: 3600

# The address to listen on. By default the running server's, else 127.0.0.1.
dflash_listen: null

# The port to listen on. By default the running server's, else 8000.
dflash_port: null

# With cpu, GPU checks are skipped and a third party's CPU build of vLLM is installed.
dflash_device: cuda

# GPU indexes or UUIDs. By default, the running server's.
dflash_gpus: []

# The vLLM to install. By default 0.35.0, or 0.32.0 on the CPU.
dflash_vllm_version: null

# The path of a vllm that is on the host already. Nothing is installed.
dflash_vllm_command: null

# Run vLLM in Docker or podman, from this image, whose entry point is `vllm serve`. One that is on the host is not
# pulled. It wins over dflash_vllm_version and dflash_vllm_command.
dflash_vllm_image: null

# More words for the container engine's `run`, each as an item.
dflash_container_args: []

# What runs vLLM. With auto, it is systemd where the host has it and we are root, and otherwise supervisord.
dflash_service_manager: auto

# Requests that the new server must hold at once. The draft is shortened to keep them, or the deploy is refused. By
# default the limit that the old server was given, if any. The gate sends this load, or else 8.
dflash_concurrency: null

# The draft's length. By default the drafter's block size less one, or fewer to keep dflash_concurrency.
dflash_speculative_tokens: null

# Shorter drafts for larger batches, as tune may advise: a list of [first batch size, last, draft length].
dflash_num_speculative_tokens_per_batch_size: []

# Whether a launch may be tried on idle GPUs, beside the live server. By default tune does so, and a deploy does not.
# With true and dflash_device: cpu, it shares the CPU.
dflash_use_spare_gpus: null

# Let the new vLLM do its imports before the old server is stopped, which shortens the outage.
dflash_early_start: true

# Give a host the compile caches of a like host that has passed the gate. They hold code, which vLLM runs.
dflash_share_compile_caches: true

# Try a launch even though the estimate says that it will not fit or hold the load.
dflash_ignore_fit: false

# The prompts that the new server is checked with, each sent as one user message.
dflash_probe_prompts:
  - Write a Python function that merges two sorted lists into one, with a docstring and three tests.
  - A train leaves at 9:00 at 80 km/h, and another follows at 10:00 at 120 km/h. When does it catch up? Show each
    step.
  - Solve 3x + 2y = 16 and 5x - y = 5, step by step.
  - Write a SQL query that finds each customer's most recent order, and explain it.
  - Explain what happens between typing an address into a browser and seeing the page.
  - Write a JSON array of five planets, each with its name, its diameter in km and its number of moons.

# The length of each probe's answer, at temperature 0.
dflash_probe_max_tokens: 256

# The lowest acceptance length (1 + accepted tokens / drafts) over the probes that passes.
dflash_min_acceptance: 2.0

# The lowest ratio of the new server's tokens per second to those of whatever served before that passes, both alone and
# under load. By default a slower server is only reported.
dflash_min_speedup: null

# What the old server can do and the new one need not. Any of: model_names, streaming, tool_calls, required_tool_calls,
# json_schema, images, reasoning, api_key, network_names.
dflash_may_lose: []

# Seconds that a server may take to start. An exit fails at once.
dflash_start_timeout: 1800

# Seconds that the guard waits before it takes over a cutover whose process on the host has died or is suspended. The
# controller waits as long for a host that it has lost contact with, and a dead deploy's lock on staging lasts as long.
# A cutover that is running never waits for the controller.
dflash_confirm_timeout: 120

# Seconds that open requests get to finish before the old server is killed. At most 300.
dflash_drain_timeout: 30

# A file on the controller with the prompts that bench and tune send. By default, the probes.
dflash_bench_prompts: null

# The numbers of requests at once that bench and tune measure.
dflash_bench_concurrency:
  - '1'
  - '8'

# The longest answer that bench and tune ask for.
dflash_bench_max_tokens: 256

# The draft lengths that tune chooses from, where 0 is plain vLLM. By default 0, 3, 7 and the longest.
dflash_tune_tokens: []

# More drafters for tune to try, each given as dflash_drafter is.
dflash_tune_drafters: []

# Seconds for which tune may stop the server. Needed on a host with neither spare GPUs nor a balancer.
dflash_tune_outage: null

# The port of the server to replace, or nothing. With auto, the server on dflash_port, else the only one.
dflash_replace: auto

# Where rollback.yml goes: previous, original, an earlier release's id, or nothing to leave no server. With current, it
# only calls off a deploy or a tune that is under way. For remove.yml, nothing allows a host to end with no server that
# answers.
dflash_rollback_to: previous

# How many releases to keep, besides the server that was first adopted.
dflash_keep_releases: 5

# The group or pattern to act on. Give it with -e, or among the vars of import_playbook: Ansible chooses a play's hosts
# before it reads the inventory's variables.
dflash_hosts: gpu_hosts

# Hosts with the same value serve one model together. The first in the inventory is the head.
dflash_model_group: null

# Batch sizes, as for Ansible's serial. The first chosen host's value counts.
dflash_serial:
  - '1'
  - 25%

# How many hosts may fail or be unreachable before the rollout halts, or a percentage of them.
dflash_max_failures: '0'

# When the rollout halts, roll back the hosts that this run has switched.
dflash_rollback_on_halt: false

# The load balancers that the host leaves for its cutover, as the host reaches them: haproxy://HOST:PORT or
# haproxy:///SOCKET for HAProxy's admin socket, and http://HOST:PORT for vllm-router.
dflash_balancers: []

# The host's name in those balancers: HAProxy's SERVER or BACKEND/SERVER, or the router's worker URL or its host. By
# default, the backend that has the server's port and the host's inventory name or ansible_host.
dflash_balancer_backend: null

# For any other balancer: take_out and put_back, each a program and its arguments that is safe to repeat. They run on
# the host, or on the inventory host that a third key, delegate_to, names. localhost is the controller.
dflash_balancer_hooks: {}

# Switch a host even if that leaves its balancer with no healthy backend.
dflash_take_out_last: false

# Hosts may copy weights from one another, through a port and a key that last only for the copy.
dflash_weights_from_peers: false

# Each host downloads a hub id by itself, with its own token, and the controller does not.
dflash_weights_from_hub: false

# Where the controller keeps each run's report. By default ~/.local/state/dflash-deploy/reports.
dflash_report_dir: null

# How many lines of each log logs.yml shows. At most 5000.
dflash_log_lines: 50

# Whether logs.yml also shows the lines of successful requests for /health and /metrics.
dflash_log_polling: false

# The file on the controller that prometheus.yml writes. The first chosen host's value counts.
dflash_prometheus_targets: dflash-targets.json

# The name of this server, where a host carries several.
dflash_instance: default

# Where releases and weights live. By default /opt/dflash, or ~/.local/share/dflash without root.
dflash_root: null

# The key that clients send, or a list of keys that are all taken. By default, the running server's.
dflash_api_key: null

# vLLM options by name, which win over all else. Null removes one, and false turns a switch off.
dflash_vllm_args: {}

# Environment variables for vLLM. Null removes one.
dflash_vllm_env: {}
