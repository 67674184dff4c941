"""Every setting, declared once. Each field is the variable of that name after `dflash_`.

`make docs` writes the defaults and the argument spec of roles/dflash from this, and docs/settings.md.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from .arguments import Run
from .files import Json
from .serial import from_json
from .setting import ALL, DEPLOY, Rule, between, each_matching, matching, setting

# vLLM and its service manager allow this long, so that dflash_drain_timeout is the deadline that counts.
LONGEST_DRAIN = 300
# Each request takes a thread and a socket.
MOST_AT_ONCE = 512
DEFAULT_GROUP = "gpu_hosts"
LOSABLE = (
    "model_names",
    "streaming",
    "tool_calls",
    "required_tool_calls",
    "json_schema",
    "images",
    "reasoning",
    "api_key",
    "network_names",
)
PROBE_PROMPTS = [
    "Write a Python function that merges two sorted lists into one, with a docstring and three tests.",
    "A train leaves at 9:00 at 80 km/h, and another follows at 10:00 at 120 km/h. When does it catch up? "
    "Show each step.",
    "Solve 3x + 2y = 16 and 5x - y = 5, step by step.",
    "Write a SQL query that finds each customer's most recent order, and explain it.",
    "Explain what happens between typing an address into a browser and seeing the page.",
    "Write a JSON array of five planets, each with its name, its diameter in km and its number of moons.",
]
_SECONDS = Rule("a positive number of seconds", lambda seconds: seconds > 0)
_NOT_NEGATIVE = Rule("a number that is not negative", lambda number: 0 <= number < math.inf)
_POSITIVE = Rule("at least 1", lambda count: count >= 1)
_TWO_OR_MORE = Rule("at least 2", lambda count: count >= 2)
_PROBING = (*DEPLOY, "verify")
_FINDING_A_SERVER = (*DEPLOY, "status", "verify", "bench")
_BENCHING = (*DEPLOY, "bench")
_DELEGATE_TO = "delegate_to"
_HOOKS = Rule(
    "a dict of take_out and put_back, and perhaps delegate_to with one host's name",
    lambda hooks: (
        not hooks
        or (set(hooks) - {_DELEGATE_TO} == {"take_out", "put_back"} and isinstance(hooks.get(_DELEGATE_TO) or "", str))
    ),
    Rule(
        "a program and its arguments in brackets, each as text (put numbers in quotes)",
        lambda argv: isinstance(argv, list) and argv and all(isinstance(word, str) for word in argv),
    ),
    exempt=(_DELEGATE_TO,),
)
_ENVIRONMENT = Rule(
    "a dict whose keys are variable names, with no = in them",
    lambda env: all(re.fullmatch(r"[^=\0]+", name) for name in env),
    Rule("one plain value", lambda value: not isinstance(value, (dict, list))),
)


def _is_schedule(rows: list[list[int]]) -> bool:
    if not all(isinstance(row, list) and list(map(type, row)) == [int] * 3 for row in rows):
        return False
    ends = [0, *(last for _, last, _ in rows)]
    in_order = all(end < first <= last and tokens >= 0 for end, (first, last, tokens) in zip(ends, rows))
    return not rows or (in_order and rows[0][0] == 1 and rows[0][2] > 0)


@dataclass(frozen=True)
class Settings:
    """The settings that may be shown."""

    # These three and `operation` are not variables.
    # The last step of a deploy that the playbook will run: "nothing", "weights", "stage" or "cutover".
    stops_after: str
    run: Run
    # By which a balancer may know this host.
    host_names: list[str]

    drafter: str | None = setting(
        "The drafter: a file or folder on the controller, or a hub id. A deploy with speculation requires it."
    )
    speculation: bool = setting("With false, plain vLLM is deployed, and no drafter is needed.", True)
    target: str | None = setting(
        "The target model: a folder on the controller, or a hub id. By default, the running server's model."
    )
    drafter_remote_src: bool = setting("The drafter's path is on the host already, and is used in place.", False)
    target_remote_src: bool = setting("The target's path is on the host already, and is used in place.", False)
    drafter_sha256: str | None = setting(
        "The checksum that the drafter's weights must have.",
        rule=matching(r"(sha256:)?[0-9a-fA-F]{64}", "64 hexadecimal digits"),
    )
    drafter_repo: str | None = setting(
        "The hub id that a bare drafter file came from.",
        rule=matching(r"\w[\w.-]*/\w[\w.-]*", "a hub id such as z-lab/Qwen3.6-27B-DFlash"),
    )
    drafter_sibling: str | None = setting(
        "A similar drafter's config.json on the controller, or its hub id. Its fields are used as guesses."
    )
    drafter_config: Json = setting("Fields to set in the rebuilt config.json. Nested ones are merged.", {})
    calibrate: bool = setting(
        "Measure the config's guessed fields on the probe prompts, in staging, once for each drafter and target.", False
    )
    calibrate_timeout: int = setting(
        "Seconds after which calibration settles for the best that it has found.", 3600, _SECONDS
    )

    listen: str | None = setting("The address to listen on. By default the running server's, else 127.0.0.1.")
    port: int | None = setting(
        "The port to listen on. By default the running server's, else 8000.",
        rule=between(1, 65535),
        read_by=_FINDING_A_SERVER,
    )
    device: str = setting(
        "With cpu, GPU checks are skipped and a third party's CPU build of vLLM is installed.",
        "cuda",
        choices=("cuda", "cpu"),
    )
    gpus: list[str] = setting("GPU indexes or UUIDs. By default, the running server's.", [])
    vllm_version: str | None = setting(
        "The vLLM to install. By default 0.35.0, or 0.32.0 on the CPU.",
        rule=matching(r"\d[\w.+!-]*", "a version such as 0.35.0"),
    )
    vllm_command: str | None = setting("The path of a vllm that is on the host already. Nothing is installed.")
    vllm_image: str | None = setting(
        "Run vLLM in Docker or podman, from this image, whose entry point is `vllm serve`. One that is on the host is "
        "not pulled. It wins over dflash_vllm_version and dflash_vllm_command.",
        rule=matching(r"[A-Za-z0-9][\w./:-]*(@sha256:[0-9a-f]{64})?", "an image such as vllm/vllm-openai:v0.35.0"),
    )
    container_args: list[str] = setting("More words for the container engine's `run`, each as an item.", [])
    service_manager: str = setting(
        "What runs vLLM. With auto, it is systemd where the host has it and we are root, and otherwise supervisord.",
        "auto",
        choices=("auto", "systemd", "supervisord"),
    )
    concurrency: int | None = setting(
        "Requests that the new server must hold at once. The draft is shortened to keep them, or the deploy is "
        "refused. By default the limit that the old server was given, if any. The gate sends this load, or else 8.",
        rule=_POSITIVE,
    )
    speculative_tokens: int | None = setting(
        "The draft's length. By default the drafter's block size less one, or fewer to keep dflash_concurrency.",
        rule=_POSITIVE,
    )
    num_speculative_tokens_per_batch_size: list[list[int]] = setting(
        "Shorter drafts for larger batches, as tune may advise: a list of [first batch size, last, draft length].",
        [],
        Rule("ranges in order that begin at 1 with a draft, such as [[1, 4, 15], [5, 64, 0]]", _is_schedule),
    )
    use_spare_gpus: bool | None = setting(
        "Whether a launch may be tried on idle GPUs, beside the live server. By default tune does so, and a deploy "
        "does not. With true and dflash_device: cpu, it shares the CPU."
    )
    early_start: bool = setting(
        "Let the new vLLM do its imports before the old server is stopped, which shortens the outage.",
        True,
        read_by=(*DEPLOY, "rollback", "restart"),
    )
    share_compile_caches: bool = setting(
        "Give a host the compile caches of a like host that has passed the gate. They hold code, which vLLM runs.", True
    )
    ignore_fit: bool = setting(
        "Try a launch even though the estimate says that it will not fit or hold the load.", False
    )

    probe_prompts: list[str] = setting(
        "The prompts that the new server is checked with, each sent as one user message.",
        PROBE_PROMPTS,
        each_matching(r"(?s)\s*\S.*", "a prompt that is not empty", least=1),
        read_by=(*_PROBING, "bench"),
    )
    probe_max_tokens: int = setting(
        "The length of each probe's answer, at temperature 0.", 256, _TWO_OR_MORE, read_by=_PROBING
    )
    min_acceptance: float = setting(
        "The lowest acceptance length (1 + accepted tokens / drafts) over the probes that passes.",
        2.0,
        _NOT_NEGATIVE,
        read_by=_PROBING,
    )
    min_speedup: float | None = setting(
        "The lowest ratio of the new server's tokens per second to those of whatever served before that passes, both "
        "alone and under load. By default a slower server is only reported.",
        rule=_NOT_NEGATIVE,
    )
    may_lose: list[str] = setting(
        f"What the old server can do and the new one need not. Any of: {', '.join(LOSABLE)}.",
        [],
        each_matching("|".join(LOSABLE), f"one of {', '.join(LOSABLE)}"),
    )
    start_timeout: int = setting(
        "Seconds that a server may take to start. An exit fails at once.", 1800, _SECONDS, read_by=ALL
    )
    confirm_timeout: int = setting(
        "Seconds that the guard waits before it takes over a cutover whose process on the host has died or is "
        "suspended. The controller waits as long for a host that it has lost contact with, and a dead deploy's "
        "lock on staging lasts as long. A cutover that is running never waits for the controller.",
        120,
        _SECONDS,
        read_by=ALL,
    )
    drain_timeout: int = setting(
        f"Seconds that open requests get to finish before the old server is killed. At most {LONGEST_DRAIN}.",
        30,
        between(0, LONGEST_DRAIN, " seconds"),
        read_by=ALL,
    )

    bench_prompts: str | None = setting(
        "A file on the controller with the prompts that bench and tune send. By default, the probes.", read_by=_BENCHING
    )
    bench_concurrency: list[str] = setting(
        "The numbers of requests at once that bench and tune measure.",
        ["1", "8"],
        Rule(
            "a list of at least 1",
            bool,
            Rule(f"from 1 to {MOST_AT_ONCE}", lambda text: text.strip().isdecimal() and 0 < int(text) <= MOST_AT_ONCE),
        ),
        read_by=_BENCHING,
    )
    bench_max_tokens: int = setting(
        "The longest answer that bench and tune ask for.", 256, _TWO_OR_MORE, read_by=_BENCHING
    )
    tune_tokens: list[str] = setting(
        "The draft lengths that tune chooses from, where 0 is plain vLLM. By default 0, 3, 7 and the longest.",
        [],
        each_matching(r" *[0-9]{1,3} *", "a draft length, or 0 for plain vLLM"),
    )
    tune_drafters: list[str] = setting("More drafters for tune to try, each given as dflash_drafter is.", [])
    tune_outage: int | None = setting(
        "Seconds for which tune may stop the server. Needed on a host with neither spare GPUs nor a balancer.",
        rule=_SECONDS,
    )

    replace: str = setting(
        "The port of the server to replace, or nothing. With auto, the server on dflash_port, else the only one.",
        "auto",
        matching(r"auto|nothing|[1-9]\d{0,4}", "auto, nothing, or a port"),
        read_by=_FINDING_A_SERVER,
    )
    rollback_to: str = setting(
        "Where rollback.yml goes: previous, original, an earlier release's id, or nothing to leave no server. "
        "With current, it only calls off a deploy or a tune that is under way. "
        "For remove.yml, nothing allows a host to end with no server that answers.",
        "previous",
        matching(
            r"previous|original|current|nothing|[0-9a-f]{12}", "previous, original, current, nothing, or a release's id"
        ),
        read_by=ALL,
    )
    keep_releases: int = setting(
        "How many releases to keep, besides the server that was first adopted.", 5, _TWO_OR_MORE, read_by=ALL
    )
    hosts: str = setting(
        "The group or pattern to act on. Give it with -e, or among the vars of import_playbook: Ansible chooses a "
        "play's hosts before it reads the inventory's variables.",
        DEFAULT_GROUP,
        read_by=ALL,
    )
    model_group: str | None = setting(
        "Hosts with the same value serve one model together. The first in the inventory is the head.",
        rule=matching(r"\w[\w.-]{0,63}", "up to 64 letters, digits, dots, dashes or underscores"),
        read_by=ALL,
    )
    serial: list[str] = setting(
        "Batch sizes, as for Ansible's serial. The first chosen host's value counts.",
        ["1", "25%"],
        each_matching(r"[1-9]\d*%?|0", "a batch size such as 2 or 25%", least=1),
        read_by=ALL,
    )
    max_failures: str = setting(
        "How many hosts may fail or be unreachable before the rollout halts, or a percentage of them.",
        "0",
        matching(r"\d+%?", "a number of hosts, or a percentage such as 10%"),
        read_by=(*DEPLOY, "restart"),
    )
    rollback_on_halt: bool = setting("When the rollout halts, roll back the hosts that this run has switched.", False)

    balancers: list[str] = setting(
        "The load balancers that the host leaves for its cutover, as the host reaches them: haproxy://HOST:PORT or "
        "haproxy:///SOCKET for HAProxy's admin socket, and http://HOST:PORT for vllm-router.",
        [],
        each_matching(
            r"haproxy://([^/@\s]+:\d{1,5}|/.+)|https?://[^/@\s]+(/\S*)?",
            "haproxy://HOST:PORT, haproxy:///SOCKET, or vllm-router's http://HOST:PORT",
        ),
        read_by=ALL,
    )
    balancer_backend: str | None = setting(
        "The host's name in those balancers: HAProxy's SERVER or BACKEND/SERVER, or the router's worker URL or its "
        "host. By default, the backend that has the server's port and the host's inventory name or ansible_host.",
        read_by=ALL,
    )
    balancer_hooks: Json = setting(
        "For any other balancer: take_out and put_back, each a program and its arguments that is safe to repeat. They "
        "run on the host, or on the inventory host that a third key, delegate_to, names. localhost is the controller.",
        {},
        _HOOKS,
        read_by=ALL,
    )
    take_out_last: bool = setting(
        "Switch a host even if that leaves its balancer with no healthy backend.", False, read_by=ALL
    )

    weights_from_peers: bool = setting(
        "Hosts may copy weights from one another, through a port and a key that last only for the copy.", False
    )
    weights_from_hub: bool = setting(
        "Each host downloads a hub id by itself, with its own token, and the controller does not.", False
    )
    report_dir: str | None = setting(
        "Where the controller keeps each run's report. By default ~/.local/state/dflash-deploy/reports.", read_by=ALL
    )
    log_lines: int = setting(
        "How many lines of each log logs.yml shows. At most 5000.", 50, between(1, 5000), read_by=(*DEPLOY, "logs")
    )
    log_polling: bool = setting(
        "Whether logs.yml also shows the lines of successful requests for /health and /metrics.",
        False,
        read_by=(*DEPLOY, "logs"),
    )
    prometheus_targets: str = setting(
        "The file on the controller that prometheus.yml writes. The first chosen host's value counts.",
        "dflash-targets.json",
        matching(r"[^\0\n]+\.json", "a path that ends in .json, as Prometheus requires"),
        read_by=(*DEPLOY, "prometheus"),
    )
    instance: str = setting(
        "The name of this server, where a host carries several.",
        "default",
        matching(r"[a-z0-9][a-z0-9_-]{0,31}", "up to 32 small letters, digits, dashes or underscores"),
        read_by=ALL,
    )
    root: str | None = setting(
        "Where releases and weights live. By default /opt/dflash, or ~/.local/share/dflash without root.",
        rule=matching(r"[/~][^\0\n]*", "an absolute path, or one that begins with ~"),
        read_by=ALL,
    )

    operation: str = "deploy"
    # Those of the probes' settings that the operator has set.
    given: list[str] = field(default_factory=list)
    # The hosts of its model group, the head first, each with its ansible_host. Empty for a host that serves alone.
    group_hosts: list[list[str]] = field(default_factory=list)
    # This host's place among them.
    place: int = 0

    @classmethod
    def from_dict(cls, values: Json) -> Settings:
        return from_json(cls, values)

    @property
    def head(self) -> str | None:
        """The host that this one follows, if it is a follower."""
        return self.group_hosts[0][0] if self.place else None

    @property
    def hooks_delegate(self) -> str | None:
        """The inventory host on which the controller runs the balancer's hooks, if the host does not run them."""
        return self.balancer_hooks.get(_DELEGATE_TO) or None

    @property
    def hooks(self) -> dict[str, list[str]]:
        return {name: argv for name, argv in self.balancer_hooks.items() if name != _DELEGATE_TO}

    @property
    def own_hooks(self) -> dict[str, list[str]]:
        return {} if self.hooks_delegate else self.hooks


@dataclass(frozen=True)
class SecretSettings:
    """The settings that may hold a key or a token. They go to one module and into no fact or result."""

    api_key: str | None = setting(
        "The key that clients send, or a list of keys that are all taken. By default, the running server's.",
        rule=matching(r"[ -~]+", "printable ASCII on one line, as an HTTP header needs"),
    )
    vllm_args: Json = setting(
        "vLLM options by name, which win over all else. Null removes one, and false turns a switch off.", {}
    )
    vllm_env: Json = setting(
        "Environment variables for vLLM. Null removes one.",
        {},
        _ENVIRONMENT,
    )
