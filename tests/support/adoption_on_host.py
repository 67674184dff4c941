"""One step of an adoption, run on a lab host in a process of its own: STEP SETTINGS [RELEASE]."""

import json
import sys

from ansible_collections.dflash.deploy.plugins.module_utils._agent.archive import install_agent
from ansible_collections.dflash.deploy.plugins.module_utils._core import payload
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.settings import Settings
from ansible_collections.dflash.deploy.plugins.module_utils._gate.verify import await_health
from ansible_collections.dflash.deploy.plugins.module_utils._operations.survey import survey
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from ansible_collections.dflash.deploy.plugins.module_utils._services.choose import service_for


def take(step, settings, release_id=None):
    instance = Instance.of(settings)
    if step == "adopt":
        found = survey(instance, settings)
        install_agent(instance.layout)
        instance.add(found.old)
        return {"id": found.old.id, "name": str(found.old), "warnings": found.warnings}
    service = service_for(instance, instance.release(release_id))
    if step == "stop":
        service.stop(10)
        service.stop(10)
    else:
        service.check_startable()
        service.start(60)
        await_health(service, service.start(60), 60)
    return {"processes": len(service.processes())}


if __name__ == "__main__":
    payload.receive(json.load(sys.stdin))
    try:
        print(json.dumps(take(sys.argv[1], Settings.from_dict(json.loads(sys.argv[2])), *sys.argv[3:])))
    except DeployError as error:
        print(json.dumps({"refused": str(error)}))
