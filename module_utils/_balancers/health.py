"""Whether a host's balancers send it requests. Nothing is changed."""

from .._core.errors import DeployError
from .._core.settings import Settings
from .rotation import balancer_at, own_backends


def balancer_problems(settings: Settings, port: int) -> list[str]:
    found = []
    for url in settings.balancers:
        try:
            own = own_backends(balancer_at(url).backends(), settings, port)
        except DeployError as error:
            found.append(str(error))
            continue
        if not own:
            found.append(f"{url} does not list it. Add it there, or set dflash_balancer_backend.")
        for backend in own:
            if backend.parked:
                found.append(f"Someone has set {backend.id} aside in {url}. Put it back there.")
            elif not backend.healthy:
                found.append(f"{url} does not count {backend.id} as healthy. Look at its health check.")
    return found
