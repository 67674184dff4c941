"""Weights that do not come from the controller."""

import pytest

from tests.support.hub import serving_hub
from tests.support.models import write_drafter

pytestmark = pytest.mark.slow


def test_a_host_downloads_with_its_servers_token(controller, host, tmp_path):
    drafter = write_drafter(tmp_path / "published/model.safetensors")
    with serving_hub("hf_of_the_host") as hub:
        hub.publish("org/drafter", drafter.parent)
        hub.publish("org/target", host.target)
        host.start_sglang(env={"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": hub.token, "HOME": str(host.folder)})
        controller.env["HF_TOKEN"] = "hf_of_the_controller"
        controller.group.update(dflash_drafter="org/drafter", dflash_target="org/target", dflash_weights_from_hub=True)

        controller.deploy("--check").succeeded()
        assert not host.root.exists()
        run = controller.deploy("-vvv").succeeded()

        assert "hf_of_the" not in run.output
        assert host.engine() == "vllm"
        assert (host.drafter_folder() / "model.safetensors").read_bytes() == drafter.read_bytes()
        assert controller.deploy().succeeded().changed == 0
        assert len(hub.storage_requests) == 2
