"""The table that ends a run."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._core.files import Json
from .._controller.host_run import is_deferred, is_staged, succeeded
from .overview import WIDTH, detail

_COLUMNS = {
    "host": "HOST",
    "result": "RESULT",
    "replaced": "REPLACED",
    "outage_seconds": "OUTAGE",
    "acceptance_length": "ACCEPTANCE",
    "vram_mib": "VRAM",
}
_FORMATS = {"outage_seconds": "{:.1f} s", "acceptance_length": "{:.2f}", "vram_mib": "{} MiB"}
_SPEEDS = ("tokens_per_second_before", "tokens_per_second")
_REPORTED = ("vram_mib_before", "acceptance_by_position", "msg")
_RETRY_ALONE = " Retry this host alone, with --limit: the others would go one step further back."
_STAGING_STEPS = ("survey", "drafter", "target", "runtime", "header", "config", "drafter_folder", "release")


def host_row(variables: Mapping[str, Json]) -> Json:
    """Say how one host ended. `problem` is set unless it ended as asked."""
    settings = variables["__dflash"]
    undone = variables.get("__dflash_undone")
    endings = (undone, variables.get("__dflash_outcome"), variables.get("__dflash_release", {}).get("outcome"))
    outcome = next((each for each in endings if each and not each.get("skipped")), None)
    config = variables.get("__dflash_config") or {}
    row: Json = {"guessed": config.get("guessed"), "problem": None}
    alone = _RETRY_ALONE if settings["operation"] == "rollback" else ""
    if outcome and outcome.get("unreachable"):
        problem = "Contact was lost, so what serves there is unknown. Run again once it can be reached."
        return {**row, "result": "UNREACHABLE", "problem": problem + alone}
    if outcome:
        shown = ("result", "replaced", "serving", "note", "cautions", *_SPEEDS, *_FORMATS, *_REPORTED)
        row.update({"result": "FAILED", **{name: outcome[name] for name in shown if name in outcome}})
        if outcome.get("failed"):
            row["problem"] = " ".join(str(outcome.get("msg")).splitlines()[:2]) + alone
        elif outcome is undone:
            row["problem"] = "It was switched, and then rolled back because the rollout halted."
        elif settings["device"] == "cpu" and settings["operation"] == "deploy":
            row["gpu_checks"] = "skipped, because dflash_device is cpu"
        elif outcome.get("result") == "deployed" and outcome.get("vram_mib") is None:
            row["gpu_checks"] = "skipped, because nvidia-smi gives no figure for these GPUs"
        return row
    if is_deferred(variables):
        return {
            **row,
            "result": "not planned",
            "note": "A model must be downloaded first: use --tags weights.",
        }
    if not is_staged(variables):
        return {
            **row,
            "result": "FAILED",
            "problem": "It could not be staged, and its server was not touched.",
            "msg": _why_not_staged(variables),
        }
    if settings["stops_after"] == "cutover":
        return {**row, "result": "halted", "problem": "It was not switched, because another host failed."}
    return {**row, "result": "staged"}


def _why_not_staged(variables: Mapping[str, Json]) -> str | None:
    results = (variables.get(f"__dflash_{step}") for step in _STAGING_STEPS)
    causes = (str(each["msg"]) for each in results if each and not succeeded(each) and "msg" in each)
    return next((cause.removeprefix("Task failed: ") for cause in causes), None)


def _cell(row: Json, column: str) -> str:
    value = row.get(column)
    return "-" if value is None else _FORMATS.get(column, "{}").format(value)


def _speed(row: Json) -> str | None:
    before, after = map(row.get, _SPEEDS)
    if before and after:
        return f"{before:.1f} tokens/s before, {after:.1f} after ({after / before:.2f}x)"
    return after and f"{after:.1f} tokens/s"


def _table(rows: Mapping[str, Json], columns: Mapping[str, str]) -> list[str]:
    table = [list(columns.values())]
    table += [[_cell({**row, "host": host}, column) for column in columns] for host, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]


def render(rows: Mapping[str, Json]) -> str:
    lines = _table(rows, _COLUMNS)
    if is_crowded := max(map(len, lines)) > WIDTH:
        lines = _table(rows, {name: heading for name, heading in _COLUMNS.items() if name != "replaced"})
    text = lines[:1]
    for line, row in zip(lines[1:], rows.values(), strict=True):
        guessed = None if row["guessed"] is None else ", ".join(row["guessed"]) or "nothing"
        is_plan = row["result"].startswith("would ")
        details = {
            "would replace" if is_plan else "replaced": is_crowded and row.get("replaced"),
            "would serve" if is_plan else "serving": row.get("serving"),
            "speed": _speed(row),
            "guessed": guessed,
            "VRAM": row.get("gpu_checks"),
            "warning": " ".join(row.get("cautions", [])),
            "note": row.get("note"),
        }
        text += [line, *(each for label, said in details.items() for each in detail(label, said or ""))]
    return "\n".join(text)
