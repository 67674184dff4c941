---
# `make docs` writes this file from module_utils/_core/settings.py.
argument_specs:
  main:
    short_description: The settings of dflash-deploy
    description: Checks every dflash_* variable, and gives the other roles the result.
    options:
      dflash_drafter:
        description: 'The drafter: a file or folder on the controller, or a hub id. A deploy with speculation requires
          it.'
        type: str
      dflash_speculation:
        description: With false, plain vLLM is deployed, and no drafter is needed.
        type: bool
        default: true
      dflash_target:
        description: 'The target model: a folder on the controller, or a hub id. By default, the running server''s
          model.'
        type: str
      dflash_drafter_remote_src:
        description: The drafter's path is on the host already, and is used in place.
        type: bool
        default: false
      dflash_target_remote_src:
        description: The target's path is on the host already, and is used in place.
        type: bool
        default: false
      dflash_drafter_sha256:
        description: The checksum that the drafter's weights must have.
        type: str
      dflash_drafter_repo:
        description: The hub id that a bare drafter file came from.
        type: str
      dflash_drafter_sibling:
        description: A similar drafter's config.json on the controller, or its hub id. Its fields are used as guesses.
        type: str
      dflash_drafter_config:
        description: Fields to set in the rebuilt config.json. Nested ones are merged.
        type: dict
        default: {}
      dflash_calibrate:
        description: Measure the config's guessed fields on the probe prompts, in staging, once for each drafter
          and target.
        type: bool
        default: false
      dflash_calibrate_timeout:
        description: Seconds after which calibration settles for the best that it has found.
        type: int
        default: 3600
      dflash_listen:
        description: The address to listen on. By default the running server's, else 127.0.0.1.
        type: str
      dflash_port:
        description: The port to listen on. By default the running server's, else 8000.
        type: int
      dflash_device:
        description: With cpu, GPU checks are skipped and a third party's CPU build of vLLM is installed.
        type: str
        choices:
          - cuda
          - cpu
        default: cuda
      dflash_gpus:
        description: GPU indexes or UUIDs. By default, the running server's.
        type: list
        elements: str
        default: []
      dflash_vllm_version:
        description: The vLLM to install. By default 0.35.0, or 0.32.0 on the CPU.
        type: str
      dflash_vllm_command:
        description: The path of a vllm that is on the host already. Nothing is installed.
        type: str
      dflash_vllm_image:
        description: Run vLLM in Docker or podman, from this image, whose entry point is `vllm serve`. One that
          is on the host is not pulled. It wins over dflash_vllm_version and dflash_vllm_command.
        type: str
      dflash_container_args:
        description: More words for the container engine's `run`, each as an item.
        type: list
        elements: str
        default: []
      dflash_service_manager:
        description: What runs vLLM. With auto, it is systemd where the host has it and we are root, and otherwise
          supervisord.
        type: str
        choices:
          - auto
          - systemd
          - supervisord
        default: auto
      dflash_concurrency:
        description: Requests that the new server must hold at once. The draft is shortened to keep them, or the
          deploy is refused. By default the limit that the old server was given, if any. The gate sends this load,
          or else 8.
        type: int
      dflash_speculative_tokens:
        description: The draft's length. By default the drafter's block size less one, or fewer to keep dflash_concurrency.
        type: int
      dflash_num_speculative_tokens_per_batch_size:
        description: 'Shorter drafts for larger batches, as tune may advise: a list of [first batch size, last,
          draft length].'
        type: list
        elements: list
        default: []
      dflash_use_spare_gpus:
        description: 'Whether a launch may be tried on idle GPUs, beside the live server. By default tune does so,
          and a deploy does not. With true and dflash_device: cpu, it shares the CPU.'
        type: bool
      dflash_early_start:
        description: Let the new vLLM do its imports before the old server is stopped, which shortens the outage.
        type: bool
        default: true
      dflash_share_compile_caches:
        description: Give a host the compile caches of a like host that has passed the gate. They hold code, which
          vLLM runs.
        type: bool
        default: true
      dflash_ignore_fit:
        description: Try a launch even though the estimate says that it will not fit or hold the load.
        type: bool
        default: false
      dflash_probe_prompts:
        description: The prompts that the new server is checked with, each sent as one user message.
        type: list
        elements: str
        default:
          - Write a Python function that merges two sorted lists into one, with a docstring and three tests.
          - A train leaves at 9:00 at 80 km/h, and another follows at 10:00 at 120 km/h. When does it catch up?
            Show each step.
          - Solve 3x + 2y = 16 and 5x - y = 5, step by step.
          - Write a SQL query that finds each customer's most recent order, and explain it.
          - Explain what happens between typing an address into a browser and seeing the page.
          - Write a JSON array of five planets, each with its name, its diameter in km and its number of moons.
      dflash_probe_max_tokens:
        description: The length of each probe's answer, at temperature 0.
        type: int
        default: 256
      dflash_min_acceptance:
        description: The lowest acceptance length (1 + accepted tokens / drafts) over the probes that passes.
        type: float
        default: 2.0
      dflash_min_speedup:
        description: The lowest ratio of the new server's tokens per second to those of whatever served before that
          passes, both alone and under load. By default a slower server is only reported.
        type: float
      dflash_may_lose:
        description: 'What the old server can do and the new one need not. Any of: model_names, streaming, tool_calls,
          required_tool_calls, json_schema, images, reasoning, api_key, network_names.'
        type: list
        elements: str
        default: []
      dflash_start_timeout:
        description: Seconds that a server may take to start. An exit fails at once.
        type: int
        default: 1800
      dflash_confirm_timeout:
        description: Seconds that the guard waits before it takes over a cutover whose process on the host has died
          or is suspended. The controller waits as long for a host that it has lost contact with, and a dead deploy's
          lock on staging lasts as long. A cutover that is running never waits for the controller.
        type: int
        default: 120
      dflash_drain_timeout:
        description: Seconds that open requests get to finish before the old server is killed. At most 300.
        type: int
        default: 30
      dflash_bench_prompts:
        description: A file on the controller with the prompts that bench and tune send. By default, the probes.
        type: str
      dflash_bench_concurrency:
        description: The numbers of requests at once that bench and tune measure.
        type: list
        elements: str
        default:
          - '1'
          - '8'
      dflash_bench_max_tokens:
        description: The longest answer that bench and tune ask for.
        type: int
        default: 256
      dflash_tune_tokens:
        description: The draft lengths that tune chooses from, where 0 is plain vLLM. By default 0, 3, 7 and the
          longest.
        type: list
        elements: str
        default: []
      dflash_tune_drafters:
        description: More drafters for tune to try, each given as dflash_drafter is.
        type: list
        elements: str
        default: []
      dflash_tune_outage:
        description: Seconds for which tune may stop the server. Needed on a host with neither spare GPUs nor a
          balancer.
        type: int
      dflash_replace:
        description: The port of the server to replace, or nothing. With auto, the server on dflash_port, else the
          only one.
        type: str
        default: auto
      dflash_rollback_to:
        description: 'Where rollback.yml goes: previous, original, an earlier release''s id, or nothing to leave
          no server. With current, it only calls off a deploy or a tune that is under way. For remove.yml, nothing
          allows a host to end with no server that answers.'
        type: str
        default: previous
      dflash_keep_releases:
        description: How many releases to keep, besides the server that was first adopted.
        type: int
        default: 5
      dflash_hosts:
        description: 'The group or pattern to act on. Give it with -e, or among the vars of import_playbook: Ansible
          chooses a play''s hosts before it reads the inventory''s variables.'
        type: str
        default: gpu_hosts
      dflash_model_group:
        description: Hosts with the same value serve one model together. The first in the inventory is the head.
        type: str
      dflash_serial:
        description: Batch sizes, as for Ansible's serial. The first chosen host's value counts.
        type: list
        elements: str
        default:
          - '1'
          - 25%
      dflash_max_failures:
        description: How many hosts may fail or be unreachable before the rollout halts, or a percentage of them.
        type: str
        default: '0'
      dflash_rollback_on_halt:
        description: When the rollout halts, roll back the hosts that this run has switched.
        type: bool
        default: false
      dflash_balancers:
        description: 'The load balancers that the host leaves for its cutover, as the host reaches them: haproxy://HOST:PORT
          or haproxy:///SOCKET for HAProxy''s admin socket, and http://HOST:PORT for vllm-router.'
        type: list
        elements: str
        default: []
      dflash_balancer_backend:
        description: 'The host''s name in those balancers: HAProxy''s SERVER or BACKEND/SERVER, or the router''s
          worker URL or its host. By default, the backend that has the server''s port and the host''s inventory
          name or ansible_host.'
        type: str
      dflash_balancer_hooks:
        description: 'For any other balancer: take_out and put_back, each a program and its arguments that is safe
          to repeat. They run on the host, or on the inventory host that a third key, delegate_to, names. localhost
          is the controller.'
        type: dict
        default: {}
      dflash_take_out_last:
        description: Switch a host even if that leaves its balancer with no healthy backend.
        type: bool
        default: false
      dflash_weights_from_peers:
        description: Hosts may copy weights from one another, through a port and a key that last only for the copy.
        type: bool
        default: false
      dflash_weights_from_hub:
        description: Each host downloads a hub id by itself, with its own token, and the controller does not.
        type: bool
        default: false
      dflash_report_dir:
        description: Where the controller keeps each run's report. By default ~/.local/state/dflash-deploy/reports.
        type: str
      dflash_log_lines:
        description: How many lines of each log logs.yml shows. At most 5000.
        type: int
        default: 50
      dflash_log_polling:
        description: Whether logs.yml also shows the lines of successful requests for /health and /metrics.
        type: bool
        default: false
      dflash_prometheus_targets:
        description: The file on the controller that prometheus.yml writes. The first chosen host's value counts.
        type: str
        default: dflash-targets.json
      dflash_instance:
        description: The name of this server, where a host carries several.
        type: str
        default: default
      dflash_root:
        description: Where releases and weights live. By default /opt/dflash, or ~/.local/share/dflash without root.
        type: str
      dflash_api_key:
        description: The key that clients send, or a list of keys that are all taken. By default, the running server's.
        type: str
      dflash_vllm_args:
        description: vLLM options by name, which win over all else. Null removes one, and false turns a switch off.
        type: dict
        default: {}
      dflash_vllm_env:
        description: Environment variables for vLLM. Null removes one.
        type: dict
        default: {}
