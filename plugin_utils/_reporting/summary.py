"""The table that ends a run."""

from collections.abc import Mapping
from dataclasses import fields

from ...module_utils._core.benchmark import Benchmark
from ...module_utils._core.files import Json
from ...module_utils._core.results import Fit, Measured
from ...module_utils._core.serial import from_json
from ...module_utils._core.wording import change_in_words
from .._controller.host_run import HostRun
from .benchmark import lines_of
from .plan import as_data
from .text import WIDTH, details, table, width_of

_COLUMNS = {
    "result": "RESULT",
    "serving": "SERVING",
    "outage_seconds": "OUTAGE",
    "acceptance_length": "ACCEPTANCE",
    "vram_mib": "VRAM",
}
_FORMATS = {"outage_seconds": "{:.1f} s", "acceptance_length": "{:.2f}", "vram_mib": "{} MiB"}
_SHOWN = (
    "result",
    "replaced",
    "serving",
    "note",
    "msg",
    "changes",
    "outage_seconds",
    *(each.name for each in (*fields(Measured), *fields(Benchmark))),
)
_RETRY_ALONE = " Retry this host alone, with --limit: the others would go one step further back."


def host_row(run: HostRun, is_halted: bool = False, check_mode: bool = False) -> Json:
    """Say how one host ended. `problem` is set unless it ended as asked."""
    plan = as_data(run.plan) if run.plan else {}
    plan |= {"serving": run.plan.serving} if run.plan and not run.last_switch else {}
    ending = _ending(run) or _unswitched(run, is_halted, check_mode)
    if is_halted and check_mode and ending["result"] == "would switch":
        ending["note"] = "A real run would halt first, because of the hosts that are refused."
    return {"guessed": run.guessed, "problem": None, "permissions": run.permissions, **plan, **ending}


def follower_row(run: HostRun, own: Json, head: Json | None) -> Json:
    """A follower ends as its head does, unless it has had a failure or an operation of its own."""
    if head is None or run.failure or (run.last_switch and run.settings.operation in ("remove", "bench")):
        return own
    rank, taken = run.joined.follower.rank if run.joined else 0, head.get("followers_vram_mib")
    return {
        **own,
        "result": head["result"],
        "serving": f"with {run.settings.head}",
        "vram_mib": taken[rank - 1] if taken and rank else None,
        "problem": head["problem"] and f"It switches with its head, {run.settings.head}: {head['problem']}",
        "msg": None,
    }


def refused_row(run: HostRun) -> Json:
    problem = run.refusal or "Another host's settings were refused, so the run did not begin."
    return {"guessed": None, "result": "refused", "problem": problem}


def _ending(run: HostRun) -> Json | None:
    settings, switch = run.settings, run.last_switch
    outcome = switch.outcome if switch else run.plan and run.plan.outcome
    alone = _RETRY_ALONE if settings.operation == "rollback" else ""
    if switch and run.unreachable:
        problem = "Contact was lost, so what serves there is unknown. Run again once it can be reached."
        return {"result": "UNREACHABLE", "problem": problem + alone}
    if outcome:
        row = {name: value for name, value in outcome.as_result().items() if name in _SHOWN}
        if outcome.failed:
            row["problem"] = " ".join(str(outcome.msg).splitlines()[:2]) + alone
        elif run.undone:
            row["problem"] = "It was switched, and then rolled back because the rollout halted."
        elif settings.device == "cpu" and settings.operation == "deploy":
            row["gpu_checks"] = "skipped, because dflash_device is cpu"
        elif outcome.result == "deployed" and row.get("vram_mib") is None:
            row["gpu_checks"] = "skipped, because nvidia-smi gives no figure for these GPUs"
        return row
    return None


def _unswitched(run: HostRun, is_halted: bool, check_mode: bool) -> Json:
    stops_after, staged = run.settings.stops_after, "would stage" if check_mode else "staged"
    if run.deferred and not run.failure and stops_after != "weights":
        return {"result": "not planned", "note": "A model must be downloaded first: use --tags weights."}
    if run.settings.operation == "restart" and is_halted and not run.failure:
        return {"result": "halted", "problem": "It was not restarted, because another host failed."}
    if not run.is_staged:
        problem = f"It {'was not switched' if run.plan else 'could not be staged'}, and its server was not touched."
        return {"result": "FAILED", "problem": problem, "msg": run.failure}
    if stops_after == "nothing":
        return {"result": "skipped", "note": "This run has no step that stages or switches."}
    if stops_after == "weights":
        unchecked = " A real run also checks the drafter's values." * check_mode
        return {"result": staged, "note": f"This run ends after the weights.{unchecked}"}
    if stops_after == "cutover" and is_halted:
        return {"result": "halted", "problem": "It was not switched, because another host failed."}
    return {"result": staged}


def _is_plan(row: Json) -> bool:
    return bool(row["result"].startswith("would "))


def _cell(row: Json, column: str) -> str:
    # In a plan, the server that would be replaced still serves.
    value = row.get("replaced" if column == "serving" and _is_plan(row) and "replaced" in row else column)
    if column == "result" and row.get("slower"):
        return f"{value}, SLOWER"
    return "-" if value is None else _FORMATS.get(column, "{}").format(value)


def _speeds(row: Json) -> list[str]:
    lines = []
    for prefix, load in (("", "alone"), ("batch_", f"with {row.get('concurrency')} requests at once")):
        before, after = row.get(f"{prefix}tokens_per_second_before"), row.get(f"{prefix}tokens_per_second")
        if before and after:
            lines.append(f"{before:.1f} tokens/s before, {after:.1f} after ({after / before:.2f}x), {load}")
        elif after:
            lines.append(f"{after:.1f} tokens/s {load}")
    return lines


def _cells(rows: Mapping[str, Json], left_out: str | None = None) -> list[list[str]]:
    columns = {name: heading for name, heading in _COLUMNS.items() if name != left_out}
    return [
        ["HOST", *columns.values()],
        *([host, *(_cell(row, each) for each in columns)] for host, row in rows.items()),
    ]


def _capacity(row: Json) -> dict[str, list[str]]:
    if not row.get("fit") or row["result"] not in ("deployed", "would switch"):
        return {}
    fit, blocks = from_json(Fit, row["fit"]), row.get("cache_blocks")
    cache = f"{fit.cache_blocks} blocks ({fit.cache_blocks * fit.block_mib / 1024:.1f} GiB) by the estimate"
    return {
        "context": [f"cut to {fit.context} tokens, from {fit.shortened_from}"] * bool(fit.shortened_from),
        "cache": [f"{f'{blocks} blocks by vLLM; ' if blocks else ''}{cache}, for {fit.at_once} requests at once"],
    }


def _details(row: Json, left_out: str | None) -> list[str]:
    replaced = row.get("replaced") if row.get("replaced") != row.get("serving") else None
    # A deploy's plan has shown its own.
    changes = [] if "command" in row else [each for each in row.get("changes", []) if each["what"] != "server"]
    moved = {_COLUMNS[left_out]: [_cell(row, left_out)]} if left_out and row.get(left_out) else {}
    return details(
        {
            **moved,
            **({"would serve": [replaced and row.get("serving")]} if _is_plan(row) else {"replaced": [replaced]}),
            "change": list(map(change_in_words, changes)),
            "speed": _speeds(row),
            **_capacity(row),
            "VRAM": [*moved.get("VRAM", []), row.get("gpu_checks")],
            "warning": [" ".join(row.get("cautions", [])), row.get("permissions")],
            "note": [row.get("note")],
        }
    ) + (lines_of(from_json(Benchmark, row)) if "runs" in row else [])


def render(rows: Mapping[str, Json]) -> str:
    left_out = next((each for each in (None, "vram_mib") if width_of(_cells(rows, each)) <= WIDTH), "serving")
    return table(_cells(rows, left_out), [_details(row, left_out) for row in rows.values()])
