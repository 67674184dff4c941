"""The release logic on a simulated host, which crashes or loses power between any two writes.

The records are real files. The servers and the guard's process are simulated.
"""

import contextlib
import errno
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from ansible_collections.dflash.deploy.plugins.module_utils._agent import watch
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.results import Measured
from ansible_collections.dflash.deploy.plugins.module_utils._cutover import cutover
from ansible_collections.dflash.deploy.plugins.module_utils._engines.client import Endpoint
from ansible_collections.dflash.deploy.plugins.module_utils._host.accounts import Account
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import Process
from ansible_collections.dflash.deploy.plugins.module_utils._operations import deploy, rollback, switching
from ansible_collections.dflash.deploy.plugins.module_utils._records.history import History
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from ansible_collections.dflash.deploy.plugins.module_utils._records.release import Footprint, Launch, Profile, Release
from ansible_collections.dflash.deploy.plugins.module_utils._records.state import Baseline
from ansible_collections.dflash.deploy.plugins.module_utils._records.survey import Survey
from ansible_collections.dflash.deploy.plugins.module_utils._services import choose
from ansible_collections.dflash.deploy.plugins.module_utils._services.base import Service
from tests.support.steps import caller, settings_from

KEEP = 3
GOOD = ["good-1", "good-2", "good-3", "good-4", "good-5"]
BAD = ["exits", "drafts-badly"]
SETTINGS = settings_from(keep_releases=KEEP)[0]


class Crash(BaseException):
    pass


def release_named(name, layout):
    """Releases share their drafter with one other, so that pruning has something to get wrong."""
    adopted = name == "original"
    drafter = None if adopted else str(layout.drafters / (str(int.from_bytes(name.encode()) // 2 % 4) * 12))
    launch = Launch("/server", [name, "serve", "/target"], {}, "/", Account(0, 0, []))
    engine, runner = ("sglang", "unit") if adopted else ("vllm", "systemd")
    endpoint = Endpoint("127.0.0.1", 1, model=name)
    release = Release(name, engine, runner, launch, endpoint, Profile({}, {}, []), Footprint([]), drafter=drafter)
    return release.as_adopted() if adopted else release.as_deployed("/target", [])


class World:
    def __init__(self):
        self.running, self.at_boot, self.passed = {"original"}, {"original"}, {"original"}
        self.guard_runs = self.guard_at_boot = False
        self.broken = {"exits"}
        self.boot = 0
        self.writes_left = None

    def write(self):
        if self.writes_left == 0:
            raise Crash
        if self.writes_left:
            self.writes_left -= 1

    def counted(self, function):
        def call(*arguments, **options):
            self.write()
            return function(*arguments, **options)

        return call

    def check_health(self, service, *_):
        if service.release.id not in self.running:
            raise DeployError("It exited.")

    def verify(self, service, *_, **__):
        self.check_health(service)
        if service.release.id == "drafts-badly":
            raise DeployError("It drafts badly.")
        self.passed.add(service.release.id)
        return Measured(4.0)


def simulated_service(world):
    class Simulated(Service):
        def main_process(self):
            return Process(0, 0, 0, 0, "server") if self.release.id in world.running else None

        def processes(self):
            return set()

        def check_startable(self):
            assert self.release.drafter is None or os.path.isdir(self.release.drafter)

        def start(self, timeout):
            assert world.running <= {self.release.id}, "two servers would share the GPUs"
            world.write()
            world.at_boot.add(self.release.id)
            world.write()
            world.running |= {self.release.id} - world.broken
            return self.main_process()

        def stop(self, grace=0):
            assert world.guard_at_boot, "a server is stopped with no guard armed"
            world.write()
            world.at_boot.discard(self.release.id)
            world.write()
            world.running.discard(self.release.id)

        def log(self):
            return ""

    return Simulated


def simulated_guard(world):
    class Simulated:
        def __init__(self, instance):
            pass

        def install(self):
            world.write()
            world.guard_at_boot = True

        def start(self):
            world.write()
            world.guard_runs = True

        def revive(self):
            if not world.guard_runs:
                self.start()

        def release(self):
            world.write()
            world.guard_at_boot = False
            world.write()
            world.guard_runs = False

    return Simulated


crashes = st.none() | st.integers(0, 28)


class Releases(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = contextlib.ExitStack()
        root = self.cleanup.enter_context(tempfile.TemporaryDirectory())
        self.settings = type(SETTINGS)(**{**vars(SETTINGS), "root": root})
        self.instance = Instance.of(self.settings)
        self.world = World()
        self._simulate(self.cleanup.enter_context(pytest.MonkeyPatch.context()), self.world)

    def _simulate(self, patch, world):
        original = release_named("original", self.instance.layout)
        for runner in ("unit", "systemd"):
            patch.setitem(choose._SERVICES, runner, simulated_service(world))
        for module in (cutover, watch):
            patch.setattr(module, "Guard", simulated_guard(world))
            patch.setattr(module, "boot_id", lambda: str(world.boot))
        for owner, name, value in [
            (Endpoint, "healthy", lambda endpoint: endpoint.model in world.running),
            (cutover, "under_systemd", lambda *_: True),
            (cutover, "make_boot_settings_durable", lambda *_: None),
            (cutover, "set_space_aside", lambda _: None),
            (cutover, "drain", lambda *_: 0),
            (cutover, "await_health", world.check_health),
            (cutover, "verify", world.verify),
            (cutover, "measure", lambda *_: None),
            (cutover, "judge", world.verify),
            (deploy, "survey", lambda *_: Survey(self.instance.current() or original, [])),
            (deploy, "take_baseline", lambda *_: Baseline()),
            (rollback, "server_on_our_port", lambda *_: None),
            (switching, "install_agent", lambda _: None),
            (os, "fsync", lambda _: None),
        ]:
            patch.setattr(owner, name, value)
        for owner, name in [(os, "replace"), (Path, "unlink"), (History, "add")]:
            patch.setattr(owner, name, world.counted(getattr(owner, name)))

    def teardown(self):
        self.cleanup.close()

    def _run(self, work, crash_after):
        self.world.writes_left = crash_after
        try:
            return work()
        except Crash:
            return None
        finally:
            self.world.writes_left = None

    @initialize(names=st.lists(st.sampled_from(GOOD), max_size=4))
    def earlier_deploys(self, names):
        for name in names:
            self.deploy(name, None)

    @rule(name=st.sampled_from(GOOD + BAD), crash_after=crashes)
    def deploy(self, name, crash_after):
        release = release_named(name, self.instance.layout)

        def work():
            deploy.settle(self.instance, check_mode=False)
            self.instance.mark_deploy(finished=False)
            os.makedirs(release.drafter, exist_ok=True)
            self.instance.add(release)
            return deploy.deploy(self.settings, name, caller(), check_mode=False)

        if report := self._run(work, crash_after):
            assert report.failed == (name in BAD)
            assert name in BAD or self.world.running == {name}
            assert self.instance.state().pending is None
            assert not report.changed or name in BAD or len(self.instance.releases()) <= KEEP + 1

    @rule(crash_after=crashes)
    def roll_back(self, crash_after):
        before = self.instance.state()
        report = self._run(lambda: rollback.roll_back(self.settings, caller(), check_mode=False), crash_after)
        after = self.instance.state()
        assert after.current in (before.current, *before.earlier[-1:]), "it went forward, or back twice"
        assert not report or (not report.failed and after.pending is None)

    @precondition(lambda self: self.world.guard_runs)
    @rule(crash_after=crashes)
    def the_guard_takes_over(self, crash_after):
        assert self._run(lambda: watch._take_over(self.instance), crash_after) is not False

    @rule()
    def power_cut(self):
        world = self.world
        world.boot += 1
        world.running, world.guard_runs = world.at_boot - {"exits"}, world.guard_at_boot

    @invariant()
    def one_verified_server_or_a_guard_that_will_see_to_it(self):
        state, world = self.instance.state(), self.world
        current = state.current or "original"
        assert current in world.passed
        assert len(world.running) <= 1
        if state.pending:
            assert world.guard_at_boot
            assert world.guard_runs or world.running == {current}
        else:
            assert world.running == world.at_boot == {current}

    @invariant()
    def the_way_back_is_whole_and_ends_at_the_original(self):
        state = self.instance.state()
        way_back = [self.instance.release(each) for each in (*state.earlier, state.current) if each]
        assert [release.id for release in way_back[:1]] in ([], ["original"])
        assert all(os.path.isdir(release.drafter) for release in way_back[1:])


TestReleases = Releases.TestCase
TestReleases.settings = settings(max_examples=150, stateful_step_count=15)


@pytest.fixture
def machine():
    machine = Releases()
    machine.earlier_deploys(GOOD[:2])
    yield machine
    machine.teardown()


def test_a_rollback_can_name_its_way_out_when_the_last_good_release_does_not_come_back(machine):
    machine.world.broken.add("good-2")
    machine.instance.add(release := release_named("exits", machine.instance.layout))
    os.makedirs(release.drafter, exist_ok=True)
    assert "NO SERVER ANSWERS" in deploy.deploy(machine.settings, "exits", caller(), False).msg

    report = rollback.roll_back(replace(machine.settings, rollback_to="good-1"), caller(), False)

    assert (report.result, machine.world.running) == ("rolled back", {"good-1"})
    machine.one_verified_server_or_a_guard_that_will_see_to_it()


@pytest.mark.parametrize("check_mode", [False, True])
def test_a_rollback_that_stays_put_fails_if_that_server_is_down(machine, check_mode):
    machine.instance.mark_deploy(finished=False)
    assert not rollback.roll_back(machine.settings, caller(), check_mode).failed
    machine.world.running.clear()

    report = rollback.roll_back(machine.settings, caller(), check_mode)

    assert (report.failed, report.changed) == (True, False)
    assert "go further back with dflash_rollback_to=good-1" in report.msg


def test_a_rollback_that_finishes_another_and_then_loses_contact_does_not_go_back_twice(machine, monkeypatch):
    def crash(*_):
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(cutover, "judge", crash)
        machine.roll_back(None)
    second = caller()

    reports = [rollback.roll_back(machine.settings, replace(second, returning=again), False) for again in (False, True)]

    assert ([report.result for report in reports], machine.world.running) == (["rolled back"] * 2, {"good-1"})


@pytest.mark.parametrize("words", [["--admin-api-key", "s3cret"], ["--admin-api-key=s3cret"]])
def test_a_key_on_an_adopted_command_line_is_masked_however_it_is_written(machine, words):
    release = machine.instance.release("original")
    assert "s3cret" in replace(release, launch=replace(release.launch, argv=["server", *words])).secrets()


def test_the_old_server_comes_back_on_a_disk_that_has_turned_read_only(machine, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def verify(*_, **__):
        monkeypatch.setattr(os, "replace", refuse)
        monkeypatch.setattr(Path, "unlink", refuse)
        return Measured()

    with monkeypatch.context() as patch:
        patch.setattr(cutover, "verify", verify)
        patch.setattr(cutover, "judge", verify)
        try:
            report = rollback.roll_back(machine.settings, caller(), False)
        finally:
            monkeypatch.undo()

    assert (report.failed, machine.world.running) == (True, {"good-2"})


def test_the_guard_outlives_an_unforeseen_error_and_a_full_log(machine, monkeypatch):
    outcomes = iter([Mock(side_effect=ValueError), Mock(side_effect=DeployError), Mock(return_value=True)])
    with monkeypatch.context() as patch, open("/dev/full", "wb", buffering=0) as full:
        patch.setattr(watch, "Guard", Mock())
        patch.setattr(watch, "_FIRST_RETRY", 0)
        patch.setattr(watch, "_take_over", lambda _: next(outcomes)())
        patch.setattr("sys.stdout", Mock(write=lambda text: full.write(text.encode())))
        watch.watch(machine.instance)
    assert not list(outcomes)
