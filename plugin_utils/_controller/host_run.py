"""How far this run has got on one host."""

from collections.abc import Mapping

from ...module_utils._core.files import Json


def succeeded(result: Json | None) -> bool:
    return result is not None and not result.get("failed") and not result.get("unreachable")


def is_deferred(variables: Mapping[str, Json]) -> bool:
    """In check mode, a plan ends at a model that is yet to be downloaded."""
    return any(variables.get(name, {}).get("deferred") for name in ("__dflash_drafter", "__dflash_target"))


def is_staged(variables: Mapping[str, Json]) -> bool:
    """Say whether it got as far as the tags allow."""
    last_step = "__dflash_target" if variables["__dflash"]["stops_after"] == "weights" else "__dflash_release"
    return succeeded(variables.get(last_step))
