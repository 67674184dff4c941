from ..module_utils._core.arguments import Staged
from ..module_utils._core.files import Json
from ..module_utils._core.module import PROMPTS_ARGUMENT, SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.results import Outcome
from ..module_utils._core.settings import SecretSettings
from ..module_utils._gate.bench import Workload
from ..module_utils._operations.launch_checks import Tools
from ..module_utils._operations.tune import Request, tune

DOCUMENTATION = """
module: tune
short_description: Measure draft lengths and drafters, and recommend one
description:
  - Says what it expects to use, measures the live server, and then starts each candidate on a private port.
  - It uses spare GPUs, or else leaves the balancers, or else needs C(dflash_tune_outage).
  - The host ends on the release that it had. If contact is lost, it carries on.
extends_documentation_fragment:
  - dflash.deploy.common
  - dflash.deploy.common.switching
  - dflash.deploy.common.prompts
options:
  drafters:
    description: For each drafter, its C(name) and the C(steps) that M(dflash.deploy.release) takes.
    type: list
    elements: dict
    required: true
  service_manager:
    description: What would run the server, as M(dflash.deploy.survey) returns it.
    type: str
    required: true
  tuned_host:
    description: Another host with the same hardware, which has been tuned. Its advice is then taken as it is.
    type: str
  secret:
    description: The settings that may hold a key or a token. The action plugin supplies them.
    type: dict
  live:
    description: What M(dflash.deploy.bench) returned. The action plugin supplies it.
    type: dict
"""

EXAMPLES = """
- name: Try the candidates
  dflash.deploy.tune:
    settings: "{{ __dflash }}"
    service_manager: systemd
    drafters: [{name: "{{ __dflash.drafter }}", steps: "{{ steps }}"}]
"""

RETURN = """
runs:
  description: The live server's, as M(dflash.deploy.bench) returns them.
  type: list
candidates:
  description: Those that were measured, each with its C(name), C(tokens), C(drafter), C(schedule) and C(runs).
  type: list
ruled_out:
  description: The others, each with its C(reason).
  type: list
recommended:
  description: The inventory variables that deploy the best.
  type: dict
break_even:
  description: The concurrency above which plain vLLM is the fastest, if that lies among those measured.
  type: float
outage_seconds:
  description: How long the live server was stopped. C(expected_outage_seconds) was said beforehand.
  type: float
"""

ARGUMENTS = {
    "drafters": {"type": "list", "elements": "dict", "required": True},
    "service_manager": {"type": "str", "required": True},
    "secret": {"type": "dict", "no_log": False},
    "live": {"type": "dict"},
    "caller": {"type": "dict"},
}


def try_candidates(module: Module) -> Json:
    given = module.params
    request = Request(
        [Staged(**each) for each in given["drafters"]],
        Tools(given["service_manager"], {}),
        SecretSettings(**given["secret"]),
        Workload.of(module.settings, given["prompts"]),
        given["live"] and Outcome.from_result(given["live"]),
    )
    return tune(module.settings, request, given["caller"] and module.caller, module.check_mode).as_result()


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **PROMPTS_ARGUMENT, **ARGUMENTS}, try_candidates)
