"""Measuring whatever serves now. Nothing on the host is changed, and no lock is taken."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._core.benchmark import Benchmark, BenchRun
from .._core.errors import DeployError
from .._core.files import Json
from .._core.results import Measured, Outcome
from .._core.secrets import redact
from .._core.settings import Settings
from .._engines.client import Endpoint
from .._engines.options import parse_options
from .._gate.bench import Workload, bench
from .._records.instance import Instance
from .._services.choose import service_for
from .._services.in_place import as_running, in_place_of
from .survey import unrecorded_servers

_LOGS_REQUESTS = ("enable-log-requests", "log-requests")


def bench_host(settings: Settings, workload: Workload, api_key: str | None, check_mode: bool) -> Outcome:
    instance = Instance.of(settings)
    if pending := instance.state().pending:
        raise DeployError(f"A {pending.order.action} by {pending.order.by} is under way. Measure when it has ended.")
    name, endpoint, options = _serving(instance, settings)
    endpoint = replace(endpoint, api_key=endpoint.api_key or api_key)
    if not endpoint.healthy():
        raise DeployError(f"{name} does not answer on {endpoint}. `dflash-deploy status` says more.")
    logging = [option for option in _LOGS_REQUESTS if options.get(option) and workload.is_own]
    warnings = [f"It runs with {option}, so it may write your prompts to its own log." for option in logging]
    report = Outcome("would measure", changed=False, serving=name, note=f"It would get {workload}.")
    if check_mode:
        return replace(report, measured=Measured(cautions=warnings))
    try:
        runs = bench(endpoint, workload)
    except DeployError as error:
        raise DeployError(redact(f"{name} could not be measured. {error}", endpoint.keys)) from None
    measured, benchmark = Measured(cautions=warnings + cautions_on(runs)), Benchmark(runs, str(workload))
    report = replace(report, result="measured", note=None, measured=measured, benchmark=benchmark)
    if all(run.failed == run.requests for run in runs):
        msg = f"{name} failed every request: {', '.join(runs[0].errors)}. Check the prompts, and lower --max-tokens."
        return replace(report, result="FAILED", failed=True, msg=msg)
    return report


def cautions_on(runs: Sequence[BenchRun]) -> list[str]:
    if disturbed := [str(run.concurrency) for run in runs if run.disturbed]:
        return [f"Other clients' traffic disturbed the figures at concurrency {', '.join(disturbed)}."]
    unknown = "The server does not report its load, so other clients may have disturbed the figures."
    return [unknown] * any(run.disturbed is None for run in runs)


def _serving(instance: Instance, settings: Settings) -> tuple[str, Endpoint, Json]:
    if current := instance.current():
        service = as_running(service_for(instance, current))
        release = service.release if service.main_process() else in_place_of(instance, current) or current
        return str(release), release.endpoint, release.options
    servers = unrecorded_servers(instance, settings)
    if not servers:
        raise DeployError("No SGLang or vLLM was found to measure. Start one, or check dflash_replace.")
    if servers[1:]:
        raise DeployError(f"Several servers run here: {', '.join(map(str, servers))}. Set dflash_port to one's port.")
    (server,) = servers
    return str(server), server.endpoint, dict(parse_options(server.command.arguments)[1])
