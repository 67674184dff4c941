"""A host that downloads by itself, from a loopback hub."""

from types import SimpleNamespace

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._host.accounts import Account
from ansible_collections.dflash.deploy.plugins.module_utils._store import hub_client
from ansible_collections.dflash.deploy.plugins.module_utils._store.hub_client import HubClient
from ansible_collections.dflash.deploy.plugins.module_utils._store.hub_download import HubDownload
from tests.support.hub import RESET, serving_hub

TOKEN = "hf_of_the_host"
NEEDED = {"model.safetensors": bytes(range(256)) * 40, "config.json": b"{}", "sub/empty.txt": b""}


@pytest.fixture
def hub():
    with serving_hub(TOKEN) as hub:
        hub.repos["org/model"] = {**NEEDED, "pytorch_model.bin": b"pickle", ".gitattributes": b"*"}
        yield hub


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(hub_client, "time", SimpleNamespace(sleep=waits.append))
    return waits


@pytest.fixture
def provide(hub, tmp_path):
    def provide(check_mode=False, **env):
        client = HubClient({"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": TOKEN, **env}, str(tmp_path), Account.ours())
        return HubDownload(Layout(tmp_path / "root"), "default", client, "org/model").provide(
            "target", "main", check_mode
        )

    return provide


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_the_needed_files_come_once_and_the_token_stays_with_the_hub(hub, provide):
    folder, changed = provide()
    assert (contents(folder), changed) == (NEEDED, True)
    assert provide() == (folder, False)
    assert [(each["name"], each.get("Authorization")) for each in hub.storage_requests] == [("model.safetensors", None)]


def test_a_mirror_that_gives_checksums_only_in_its_tree(hub, provide):
    hub.lists_blobs = False
    assert contents(provide()[0]) == NEEDED


def test_check_mode_writes_nothing(provide, tmp_path):
    assert provide(check_mode=True) == (None, True)
    assert not (tmp_path / "root").exists()


def test_a_download_that_is_cut_short_resumes(hub, provide):
    hub.mishaps = [lambda body: body[:4000]]
    assert contents(provide()[0]) == NEEDED
    assert [each.get("Range") for each in hub.storage_requests] == [None, "bytes=4000-"]


@pytest.mark.parametrize("server", ["endpoint", "storage"])
@pytest.mark.parametrize(
    ("refusal", "expected"),
    [
        (RESET, [1, 2]),
        ((503, {}), [1, 2]),
        ((429, {}), [1, 2]),
        ((429, {"Retry-After": "7"}), [7, 7]),
        ((429, {"RateLimit": '"api";r=0;t=55'}), [55, 55]),
        ((429, {"Retry-After": "86400"}), [300, 300]),
    ],
)
def test_a_rate_limit_or_a_reset_is_waited_out(hub, provide, waits, server, refusal, expected):
    hub.refusals[server] = [refusal] * 2
    assert (contents(provide()[0]), waits) == (NEEDED, expected)


def test_a_download_goes_on_for_as_long_as_it_gains(hub, provide):
    hub.mishaps = [lambda body: body[:1000]] * 10
    assert contents(provide()[0]) == NEEDED


def test_a_lasting_rate_limit_ends_a_first_download_and_does_not_delay_a_later_run(hub, provide, waits):
    hub.refusals["endpoint"] = [(429, {})] * 6
    with pytest.raises(DeployError, match=r"429.*Running again resumes"):
        provide()
    folder, _ = provide()
    hub.refusals["endpoint"] = [(429, {})]
    assert (provide(), waits) == ((folder, False), [1, 2, 4, 8, 16])


def test_a_corrupt_download_is_never_stored(hub, provide):
    hub.mishaps = [lambda body: body[::-1]] * 3
    with pytest.raises(DeployError, match="wrong checksum"):
        provide()
    assert contents(provide()[0]) == NEEDED


def test_a_refused_token_is_explained_and_not_shown(provide):
    with pytest.raises(DeployError, match="give the host an HF_TOKEN") as refusal:
        provide(HF_TOKEN="hf_expired")
    assert "hf_expired" not in str(refusal.value)


def test_the_token_of_a_login_serves(provide, tmp_path):
    (tmp_path / ".cache/huggingface").mkdir(parents=True)
    (tmp_path / ".cache/huggingface/token").write_text(f"{TOKEN}\n")
    assert contents(provide(HF_TOKEN="")[0]) == NEEDED


def test_only_a_first_download_needs_the_hub(provide):
    with serving_hub(TOKEN) as closed:
        pass
    with pytest.raises(DeployError, match="could not download"):
        provide(HF_ENDPOINT=closed.endpoint)
    folder, _ = provide()
    assert provide(HF_ENDPOINT=closed.endpoint) == (folder, False)


def test_a_name_that_leaves_the_folder_is_refused(hub, provide):
    hub.repos["org/model"]["sub/../../outside"] = b"text"
    with pytest.raises(DeployError, match="no usable list"):
        provide()
