import dataclasses
import json
import os

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import Memo, sha256_of
from ansible_collections.dflash.deploy.plugins.module_utils._core.results import Measured, Outcome
from ansible_collections.dflash.deploy.plugins.module_utils._core.secrets import redact, secret_values
from ansible_collections.dflash.deploy.plugins.module_utils._core.serial import to_json
from ansible_collections.dflash.deploy.plugins.module_utils._engines.options import to_words
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from ansible_collections.dflash.deploy.plugins.module_utils._records.release import Launch, Release
from tests.support.plans import plan


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is damaged"),
        (b'{"format": 1, "current": ', "is damaged"),
        (b'{"current": null}', "no format number"),
        (b'{"format": 1}', "is damaged"),
        (b'{"format": 1, "current": 5, "pending": null}', "is damaged"),
        (b'{"format": 3}', "Upgrade dflash-deploy"),
    ],
)
def test_a_state_that_cannot_be_trusted_is_refused_and_left(tmp_path, content, message):
    instance = Instance(Layout(tmp_path), "default")
    instance.folder.mkdir(parents=True)
    (instance.folder / "state.json").write_bytes(content)
    with pytest.raises(DeployError, match=message):
        instance.state()
    assert (instance.folder / "state.json").read_bytes() == content


def test_a_second_holder_of_the_lock_is_told_of_the_first(tmp_path):
    instance = Instance(Layout(tmp_path), "default")
    with instance.lock.held("a deploy"), pytest.raises(DeployError, match=rf"a deploy \(pid {os.getpid()}\), since 2"):
        instance.lock.refuse_if_held()
    instance.lock.refuse_if_held()


def test_a_checksum_is_worked_out_again_only_when_the_file_changes(tmp_path):
    memo, file, asked = Memo(tmp_path / "memo"), tmp_path / "weights", []
    assert [memo.recall("question", lambda: asked.append(1) or 42) for _ in range(2)] == [42, 42]
    assert len(asked) == 1
    for content in (b"one", b"three"):
        file.write_bytes(content)
        assert memo.sha256(file) == sha256_of(file)


def test_a_torn_line_costs_the_history_only_that_line(tmp_path):
    history = Instance(Layout(tmp_path), "default").history
    history.path.parent.mkdir(parents=True)
    history.add("deploy", "me", "1", Outcome("began"))
    history.path.write_bytes(history.path.read_bytes() + b'{"format": 1, "ti')
    history.add("deploy", "the guard", "1", Outcome("deployed", serving="vLLM"))
    assert [entry["report"]["result"] for entry in history.entries()] == ["began", "deployed"]
    assert history.unattended_action().endswith("deploy by the guard: deployed; serving: vLLM.")


def test_switches_and_short_keys_do_not_garble_a_message():
    secrets = secret_values({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "api-key": "llm", "HF_TOKEN": "hf_0123456789"})
    assert redact("vllm 1.00 key=llm xhf_0123456789", secrets) == "vllm 1.00 key=******** x********"


def test_a_field_that_a_launch_gains_changes_no_id(monkeypatch):
    launch = plan().release.launch
    before = Release.id_for("systemd", launch)
    monkeypatch.setitem(
        Launch.__dataclass_fields__, "image", dataclasses.make_dataclass("X", ["image"]).__dataclass_fields__["image"]
    )
    monkeypatch.setattr(Launch, "image", "vllm/vllm-openai", raising=False)
    assert "image" in to_json(launch)
    assert Release.id_for("systemd", launch) == before


def test_a_release_states_what_its_command_holds_and_is_read_back_whole(tmp_path):
    instance, release = (
        Instance(Layout(tmp_path), "default"),
        plan(vllm_args={"chat-template": "/t/chat.jinja", "seed": None}).release,
    )
    instance.add(release)
    assert instance.release(release.id) == release
    assert (release.origin, release.target) == ("deployed", "/m")
    assert to_words(release.options) == release.launch.argv[3:]
    assert {"/m", "/drafter", "/venv/bin/vllm", "/t/chat.jinja"} <= set(release.files)


def test_a_release_has_the_newer_format_only_if_its_command_does_not_say_it_all(tmp_path):
    instance, plain = Instance(Layout(tmp_path), "default"), plan().release
    mounting = dataclasses.replace(plain, id="mounting", files=[*plain.files, "/srv/mounted"])
    for release, number in ((plain, 1), (mounting, 2)):
        instance.add(release)
        stored = json.loads(instance.release_file(release.id).read_text())
        assert (stored["format"], "files" in stored, instance.release(release.id)) == (number, number == 2, release)


def test_an_outcome_with_no_outage_still_says_so_when_it_comes_from_the_history(tmp_path):
    history = Instance(Layout(tmp_path), "default").history
    history.path.parent.mkdir(parents=True)
    history.add("deploy", "me", "1", Outcome("deployed", serving="vLLM", measured=Measured(4.0), phases=[]))
    assert Outcome.from_result(history.ending_of("1")["report"]).as_result()["outage_seconds"] is None
