"""Keeping a host from being switched apart from its model group."""

from .._core.errors import DeployError
from .._core.settings import Settings
from .._records.group import Group
from .._records.instance import Instance
from .._records.survey import Survey


def refuse_if_follower(instance: Instance) -> None:
    if group := Group.followed_by(instance):
        raise DeployError(
            f"It follows {group.head} in the model group {group.name}, and switches only with it. Give both that "
            "dflash_model_group in the inventory."
        )


def check_membership(instance: Instance, found: Survey, settings: Settings, service_manager: str) -> None:
    """Refuse an inventory that disagrees with the ranks that the host has."""
    last, group, hosts = found.predecessor, Group.of(instance), [name for name, _ in settings.group_hosts]
    rank, spanned = last.rank if last else (0, 1)
    if spanned > max(len(hosts), 1):
        raise DeployError(
            f"{last} is rank {rank} of a model that spans {spanned} hosts. Give them all the same dflash_model_group, "
            "with rank 0 first. `dflash-deploy init` writes that."
        )
    if spanned > 1 and bool(rank) != bool(settings.place):
        raise DeployError(
            f"{last} is rank {rank} of its model, and the inventory makes {hosts[0]} the head. List the host of rank "
            "0 first."
        )
    if group and (group.head != hosts[0] if hosts else not group.is_head):
        raise DeployError(
            f"It belongs to the model group {group.name}, whose head is {group.head}. Keep it so in the inventory, or "
            "run `dflash-deploy remove` on that group first."
        )
    if group and hosts and (lost := [each.host for each in group.followers if each.host not in hosts]):
        raise DeployError(
            f"{lost[0]} would leave the model group {group.name}. Run `dflash-deploy remove` on the whole group first."
        )
    if hosts and service_manager != "systemd":
        raise DeployError(
            "A model group needs systemd and root on each host, to heal after a reboot. "
            "Set ansible_become: true, and leave dflash_service_manager at auto."
        )
