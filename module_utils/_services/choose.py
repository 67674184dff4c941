"""Which kind of service runs a release."""

import functools
import os

from .._core.errors import DeployError
from .._host import systemd
from .._records.group import Group
from .._records.instance import Instance
from .._records.release import Release
from .adopted_container import AdoptedContainer, AdoptedContainerUnit
from .adopted_process import AdoptedProcess
from .adopted_program import AdoptedProgram
from .adopted_unit import AdoptedUnit
from .base import Service
from .leading import Leading
from .own_container import ContainerUnit, SupervisedContainer
from .own_unit import OwnUnit
from .supervised import Supervised

_SERVICES: dict[str, type[Service]] = {
    "systemd": OwnUnit,
    "supervisord": Supervised,
    "unit": AdoptedUnit,
    "process": AdoptedProcess,
    "program": AdoptedProgram,
    "container": AdoptedContainer,
    "container unit": AdoptedContainerUnit,
}
_WITH_AN_IMAGE: dict[str, type[Service]] = {"systemd": ContainerUnit, "supervisord": SupervisedContainer}


def _kind_of(release: Release) -> type[Service]:
    return (_WITH_AN_IMAGE if release.launch.image else _SERVICES)[release.runner]


@functools.cache
def _leading(kind: type[Service]) -> type[Service]:
    return type(f"Leading{kind.__name__}", (Leading, kind), {})


def service_for(instance: Instance, release: Release) -> Service:
    """On the head of a model group, it stands for every rank."""
    spans_hosts = release.rank[1] > 1 and Group.led_by(instance)
    return (_leading(_kind_of(release)) if spans_hosts else _kind_of(release))(instance, release)


def own_part(instance: Instance, release: Release) -> Service:
    return _kind_of(release)(instance, release)


def choose_manager(wanted: str) -> str:
    possible = systemd.is_running() and os.geteuid() == 0
    if wanted == "systemd" and not possible:
        raise DeployError(
            "dflash_service_manager: systemd needs root on a host that runs systemd. "
            "Set ansible_become: true, or leave dflash_service_manager at auto."
        )
    return "systemd" if possible and wanted != "supervisord" else "supervisord"
