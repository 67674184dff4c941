"""How a host differs from its record. Each finding is a sentence or two: what, and how to mend it."""

from __future__ import annotations

from .._adoption.running import server_among
from .._adoption.titles import original_argv
from .._balancers.health import balancer_problems
from .._core.errors import DeployError
from .._core.settings import Settings
from .._cutover.boot import boot_service, rivals
from .._host.ports import listens
from .._host.processes import all_processes
from .._records.container_run import as_seen_inside
from .._records.fingerprints import changed_files
from .._records.instance import Instance
from .._records.release import Release
from .._services.base import Service
from .._services.choose import own_part


def drift_of(service: Service, api_key: str | None) -> list[str]:
    """An adopted server is the operator's to change, so only its key and its next boot count."""
    instance, release, found = service.instance, service.release, []
    if api_key and api_key != release.endpoint.api_key:
        takes = "another API key than the inventory's" if release.endpoint.api_key else "requests with no API key"
        fix = "Give it the key in its own settings, or deploy" if release.adopted else "Deploy"
        found.append(f"{release} takes {takes}. {fix} again.")
    if release.adopted:
        at_boot = boot_service(instance, instance.state())
        if at_boot and at_boot.is_enabled() is False:
            found.append(f"{at_boot.release} was enabled, and would not start at boot now. A rollback enables it.")
        if at_boot and at_boot.is_enabled() is not None:
            found += _unstartable(at_boot)
        return found
    found += [*_on_the_port(service), *service.drift(), *(changed_files(instance, release) or _unstartable(service))]
    for rival in dict.fromkeys(str(each.release) for each in rivals(instance, instance.state())):
        found.append(f"{rival} is enabled again, and would fight for the GPUs at the next boot. Disable it.")
    if Release.id_for(release.runner, release.launch) != release.id:
        found.append(f"{instance.release_file(release.id)} has been edited. Undo that, and use dflash_vllm_args.")
    if not instance.layout.agent.exists():
        found.append(f"{instance.layout.agent} is missing, so the server could not start again. Deploy again.")
    return found


def _unstartable(service: Service) -> list[str]:
    try:
        own_part(service.instance, service.release).check_startable()
    except DeployError as error:
        return [str(error) + " Or deploy again." * (not service.release.adopted)]
    return []


def balancer_drift(instance: Instance, settings: Settings, port: int) -> list[str]:
    if instance.out_of_service.exists():
        return ["A cutover has left it out of its balancers. If the guard does not put it back, deploy again."]
    if instance.out_of_service.delegated.exists():
        return ["A cutover has left it out of its balancer, and the guard cannot run a delegated hook. Deploy again."]
    return balancer_problems(settings, port)


def _on_the_port(service: Service) -> list[str]:
    release, port = service.release, service.release.endpoint.port
    if service.holds_port() is False:
        holder = next((each for each in all_processes() if listens([each], port)), None)
        if holder or release.endpoint.healthy():
            advice = "Stop it; or deploy again, which adopts and replaces an SGLang or a vLLM."
            return [f"{holder or 'A process'} holds port {port}, and is not {release}. {advice}"]
    server = server_among(service.processes(), port)
    words = original_argv(server) if server else []
    # A wrapper may add words, and one word alone is a title that hides them all.
    if len(words) > 1 and not set(as_seen_inside(release).launch.argv[1:]) <= set(words):
        return [f"{server} has another command line than the recorded one. Undo what changed it, and restart it."]
    return []
