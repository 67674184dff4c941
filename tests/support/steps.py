"""The playbooks' steps as direct calls. Ansible costs a second a task, and these tests are about the host."""

import json
import multiprocessing
import uuid
from dataclasses import asdict, replace

from ansible_collections.dflash.deploy.plugins.module_utils._core.arguments import Caller, Staged
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.settings import SecretSettings, Settings
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.rebuild import Sources, rebuild
from ansible_collections.dflash.deploy.plugins.module_utils._gate.bench import Workload
from ansible_collections.dflash.deploy.plugins.module_utils._models.model import Target
from ansible_collections.dflash.deploy.plugins.module_utils._models.shards import read_tensors
from ansible_collections.dflash.deploy.plugins.module_utils._operations.bench import bench_host
from ansible_collections.dflash.deploy.plugins.module_utils._operations.deploy import deploy
from ansible_collections.dflash.deploy.plugins.module_utils._operations.launch_checks import Tools
from ansible_collections.dflash.deploy.plugins.module_utils._operations.rollback import roll_back
from ansible_collections.dflash.deploy.plugins.module_utils._operations.stage import stage_release
from ansible_collections.dflash.deploy.plugins.module_utils._operations.tune import Request, tune
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.libraries import supervisor_sources
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.settings import (
    read_secret_settings,
    read_settings,
)
from ansible_collections.dflash.deploy.plugins.plugin_utils._fleet.identity import this_run
from ansible_collections.dflash.deploy.plugins.plugin_utils._reporting.plan import listed
from tests.support.gpus import STANDINS
from tests.support.models import TARGET, write_drafter

SMALL_BENCH = {"bench_concurrency": "1,2", "bench_max_tokens": 17}


def as_requests(prompts):
    return [{"messages": [{"role": "user", "content": each}]} for each in prompts]


def settings_from(**values):
    """Take variables without their prefix, and return the plain settings and the secret ones."""
    variables = {f"dflash_{name}": value for name, value in {"drafter": "unused", **values}.items()}
    checked = read_settings(variables, variables.get, "deploy")
    names = [checked["balancer_backend"] or "127.0.0.1"]
    secret = SecretSettings(**read_secret_settings(variables.get))
    return Settings.from_dict(
        {**checked, "stops_after": "cutover", "run": asdict(this_run()), "host_names": names}
    ), secret


def caller():
    return Caller("tests", uuid.uuid4().hex)


class Steps:
    def __init__(self, host):
        self.host = host
        self.drafter = write_drafter(host.folder / "drafter/model.safetensors").parent
        rebuilt = rebuild(read_tensors(self.drafter)["tensors"], Target(host.target).facts(), Sources())
        self.config = rebuilt.config
        (self.drafter / "config.json").write_text(json.dumps(self.config))

    def settings(self, **values):
        defaults = {"root": str(self.host.root), "replace": self.host.variables["dflash_replace"]}
        return settings_from(**{**defaults, **values})

    def plan(self, command=STANDINS / "bin/vllm", target_config=TARGET, **values):
        settings, secret = self.settings(**values)
        Instance.of(settings).mark_deploy(finished=False)
        staged = self.staged(settings.vllm_command or command, target_config)
        return stage_release(settings, secret, staged, Tools("supervisord", supervisor_sources()), False)

    def staged(self, command=STANDINS / "bin/vllm", target_config=TARGET):
        paths = (str(self.host.target), "target", str(self.drafter))
        return Staged(*paths, 15, str(command), None, 4000, 0, target_config, self.config, "unused")

    def bench(self, *prompts, key=None, **values):
        settings = self.settings(**{**SMALL_BENCH, **values})[0]
        return bench_host(settings, Workload.of(settings, as_requests(prompts)), key, check_mode=False).as_result()

    def tune(self, *prompts, forecast=False, **values):
        settings, secret = self.settings(**{**SMALL_BENCH, **values})
        staged = replace(self.staged(), target_mib=100)
        request = Request([staged], Tools("supervisord", {}), secret, Workload.of(settings, as_requests(prompts)))
        said = tune(settings, request, None, check_mode=False)
        if forecast:
            return said.as_result()
        live = None if said.serving == "no server" else bench_host(settings, request.workload, None, check_mode=False)
        return tune(settings, replace(request, live=live), caller(), check_mode=False).as_result()

    def stage(self, **values):
        plan = self.plan(**values)
        if plan.problems:
            raise DeployError(listed(plan.problems))
        return plan.id

    def deploy(self, fault=None, **values):
        if fault:
            values["vllm_env"] = {"STANDIN_FAULT": fault, **values.get("vllm_env", {})}
        return deploy(self.settings(**values)[0], self.stage(**values), caller(), check_mode=False).as_result()

    def rollback(self, **values):
        return roll_back(self.settings(**values)[0], caller(), check_mode=False).as_result()

    def in_background(self, work):
        """Run a step in a process of its own, as Ansible does, so that it can be killed."""
        worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        worker.start()
        return worker
