"""Servers that were started from a shell: by scripts, in terminals and in environments."""

import os
import shlex
import shutil
import signal
import sys

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._adoption.scripts import loops_in
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._host import python_memory
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import kill_tree
from tests.support.adoption import AWKWARD, SECRET, needs, operator_of
from tests.support.gpus import STANDINS
from tests.support.local import free_port
from tests.support.models import write_drafter
from tests.support.playbooks import Controller

LOOP = "while true; do SERVER; sleep 0.1; done"
# Long enough for a loop that had survived to start another server.
QUIET = 0.7
slow = pytest.mark.slow


@pytest.fixture
def operator(host):
    with operator_of(host) as operator:
        yield operator


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("while true; do python -m x; sleep 5; done", {"while"}),
        ("until CUDA_VISIBLE_DEVICES=0 $PYTHON -m x\ndo\n echo again\ndone", {"until"}),
        ('while :; do\n until curl -s db; do sleep 1; done\n "${command[@]}"\ndone', {"while"}),
        ("for ((;;)); do serve; done", {"for"}),
        ('python -m x\nexec "$0" "$@"', {"while"}),
        ("python -m x &\nwhile true; do sleep 1000; done", set()),
        ("python -m x &\nuntil curl -sf localhost/health; do sleep 1; done; wait", set()),
        ("# while true; do\npython -m x\n# done", set()),
    ],
)
def test_a_loop_counts_only_if_it_runs_something(text, loops):
    assert loops_in(text) == loops


@pytest.mark.parametrize(
    ("script", "command"),
    [
        (f"#!/bin/bash\ncd work\n{LOOP}\n", "nohup 'my $scripts/run.sh' > run.log 2>&1 &"),
        ("", "nohup bash -c INLINE &"),
        pytest.param("cd work; until SERVER && false; do :; done", "setsid -f sh 'my $scripts/run.sh'", marks=slow),
        pytest.param(f"#!/bin/bash\n{LOOP} | tee -a run.log\n", "'my $scripts/run.sh' &", marks=slow),
        pytest.param(f"#!/bin/bash\n({LOOP}) &\n", "setsid 'my $scripts/run.sh'", marks=slow),
        pytest.param("", f"{LOOP} &", marks=slow),
        pytest.param(
            "#!/bin/bash\ntrap 'kill 0' EXIT\nwhile :; do SERVER & wait $!; done\n",
            "flock lock 'my $scripts/run.sh' &",
            marks=slow,
        ),
        pytest.param(
            "import os\nwhile True:\n    os.system('''SERVER''')\n", "python3 'my $scripts/run.sh' &", marks=slow
        ),
    ],
)
def test_a_loop_is_stopped_with_its_server_and_comes_back_with_it(operator, script, command):
    (operator.host.folder / "work").mkdir()
    operator.write("my $scripts/run.sh", script.replace("SERVER", operator.sglang()))
    inline = shlex.quote(LOOP.replace("SERVER", operator.sglang()))
    operator.sh(command.replace("INLINE", inline).replace("SERVER", operator.sglang()))

    def nothing_is_left():
        assert operator.processes() == []

    operator.cycle(nothing_is_left, QUIET)
    assert operator.respawns()


def test_one_script_for_two_ports_and_a_stop_that_finds_the_loop_asleep(operator):
    other = free_port()
    operator.write(
        "run.sh", f"#!/bin/bash\nwhile true; do {operator.sglang('PORT')}; sleep 600; done".replace("PORT", "$P")
    )
    operator.sh(f"P={other} ./run.sh & P={operator.host.port} ./run.sh &")
    neighbour = operator.await_server(other)
    operator.adopt()
    server = operator.host.server()
    loop = server.ancestors()[0]
    kill_tree([server])
    operator.stop()
    assert not loop.alive()
    assert all(each.alive() for each in (neighbour, neighbour.ancestors()[0]))


def test_a_script_that_has_changed_gives_way_to_the_recorded_command(operator):
    script = operator.write("run.sh", "#!/bin/bash\n" + LOOP.replace("SERVER", operator.sglang()))
    operator.sh("./run.sh &")
    before = operator.how_it_runs()
    operator.adopt()
    operator.stop()
    script.write_text(script.read_text().replace("--port", "--dtype half --port"))
    operator.restore()
    assert operator.how_it_runs() == before
    assert set(operator.processes()) == operator.service().processes()


@pytest.mark.parametrize("script", ["OTHER &\n" + LOOP, pytest.param("(OTHER) & (LOOP) & wait", marks=slow)])
def test_another_server_of_the_same_script_is_left_alone(operator, script):
    other = free_port()
    text = script.replace("LOOP", LOOP).replace("SERVER", operator.sglang()).replace("OTHER", operator.sglang(other))
    operator.write("run.sh", f"#!/bin/bash\n{text}\n")
    operator.sh("./run.sh &")
    neighbour = operator.await_server(other)
    operator.cycle(quiet_for=QUIET)
    assert [each for each in operator.processes() if str(other) in each.argv()] == [neighbour]


@pytest.mark.parametrize("start", ["SERVER &", pytest.param("(SERVER; echo ended) &", marks=slow)])
def test_a_script_that_is_busy_with_other_things_is_neither_ended_nor_run_again(operator, start):
    jobs = "echo $$ >> runs\nSTART\nwhile true; do flock lock sleep 600; sleep 600; done\n"
    operator.write("jobs.sh", "#!/bin/bash\n" + jobs.replace("START", start).replace("SERVER", operator.sglang()))
    operator.sh("./jobs.sh &")
    operator.adopt()
    # By the time of the stop it looks like a loop that minds the server.
    kill_tree(each for each in operator.processes() if each.name == "flock")
    operator.stop()
    operator.restore()
    (pid,) = (operator.host.folder / "runs").read_text().split()
    assert int(pid) in [each.pid for each in operator.processes()]


def test_a_start_revives_a_loop_that_an_interrupted_stop_left_suspended(operator):
    operator.sh(f"bash -c {shlex.quote(LOOP.replace('SERVER', operator.sglang()))} &")
    operator.adopt()
    server = operator.host.server()
    server.ancestors()[0].signal(signal.SIGSTOP)
    kill_tree([server])
    operator.restore()
    assert operator.host.server().parent == server.parent


def tmux(operator, *words):
    return operator.output("tmux", "-S", operator.host.folder / "tmux.sock", *words)


def multiplexer_of(operator):
    return [each.name for each in operator.host.server().ancestors() if each.name in ("tmux: server", "screen")]


@pytest.mark.parametrize(
    ("shell", "typed"),
    [
        ("bash --norc", LOOP),
        pytest.param("bash --norc", "SERVER 2>&1 | tee server.log", marks=slow),
        pytest.param("bash --norc", "./run.sh", marks=slow),
        pytest.param("bash --norc", f"({LOOP})", marks=slow),
        pytest.param("dash", LOOP, marks=slow),
        pytest.param("zsh -f", LOOP, marks=slow),
    ],
)
def test_a_tmux_prompt_survives_and_the_server_returns_to_its_session(operator, shell, typed):
    needs("tmux", shell.split()[0])
    operator.write("run.sh", "#!/bin/bash\n" + LOOP.replace("SERVER", operator.sglang()))
    tmux(operator, "new-session", "-d", "-s", "my llm", *shell.split(), "-i")
    tmux(operator, "send-keys", typed.replace("SERVER", operator.sglang()), "Enter")

    def the_prompt_is_free():
        tmux(operator, "send-keys", "touch free", "Enter")
        assert wait_until((operator.host.folder / "free").exists, 10)

    operator.cycle(the_prompt_is_free, QUIET)
    assert multiplexer_of(operator) == ["tmux: server"]
    assert tmux(operator, "list-sessions", "-F", "#{session_name} #{session_windows}") == "my llm 2\n"
    assert SECRET not in tmux(operator, "list-panes", "-aF", "#{pane_start_command}")


def test_a_tmux_that_ends_with_its_loop_is_made_again(operator):
    needs("tmux")
    tmux(operator, "new-session", "-d", "-s", "llm ##1", LOOP.replace("SERVER", f"{operator.sglang()} >> server.log"))

    def it_was_asked_to_stop():
        assert "Shutting down" in (operator.host.folder / "server.log").read_text()
        assert operator.processes() == []

    operator.cycle(it_was_asked_to_stop, QUIET)
    assert tmux(operator, "list-sessions", "-F", "#{session_name}") == "llm #1\n"
    assert operator.respawns()


@pytest.mark.parametrize("afterwards", ["true", pytest.param("exec bash --norc", marks=slow)])
def test_a_server_returns_to_its_screen_session(operator, afterwards):
    needs("screen")
    operator.env["SCREENDIR"] = str(operator.host.folder / "s")
    operator.sh(f"mkdir -m 700 s; screen -dmS llm bash -c {shlex.quote(f'{operator.sglang()}; {afterwards}')}")
    operator.cycle(quiet_for=QUIET)
    assert multiplexer_of(operator) == ["screen"]
    assert [name.partition(".")[2] for name in os.listdir(operator.env["SCREENDIR"])] == ["llm"]


def test_a_virtual_environment_is_used_again_and_must_still_be_there(operator):
    del operator.env["PYTHONPATH"]
    venv = operator.host.folder / "my env"
    operator.sh(f"{sys.executable} -m venv --without-pip 'my env'; mkdir work")
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "standins.pth").write_text(str(STANDINS))
    operator.sh(f". 'my env/bin/activate'; cd work; nohup {operator.sglang(python='python')} > log 2>&1 &")
    assert operator.cycle().launch.program == str(venv / "bin/python")

    (operator.host.folder / "work/log").unlink()
    for gone, named in ((packages / "standins.pth", "the package sglang"), (venv, "bin/python")):
        shutil.rmtree(gone) if gone.is_dir() else gone.unlink()
        with pytest.raises(DeployError, match=f"{named}.* is gone.*dflash_replace"):
            operator.survey()
    assert operator.answers()


@slow
@pytest.mark.parametrize("how", ["conda run -p env", "conda run --no-capture-output -p env", "micromamba run -p ./env"])
def test_conda_run_ends_with_its_server_whose_environment_is_kept(operator, how):
    needs(how.split()[0])
    operator.write("env/conda-meta/history", "")
    operator.write("env/etc/conda/activate.d/mark.sh", "export ACTIVATED=yes\n")
    (operator.host.folder / "env/bin").mkdir()
    (operator.host.folder / "env/bin/python").symlink_to(os.path.realpath(sys.executable))
    operator.env["NOTE"] = "chat"
    operator.sh(f"nohup {how.replace(' env', ' ./env')} {operator.sglang(python='python')} &")

    def conda_has_ended():
        assert wait_until(lambda: not operator.processes(), 20)

    launch = operator.cycle(conda_has_ended).launch
    assert (launch.program, launch.env["ACTIVATED"]) == (str(operator.host.folder / "env/bin/python"), "yes")


@pytest.mark.parametrize("title", ["sglang::http_server/tokenizer_manager", pytest.param("my model", marks=slow)])
def test_a_rewritten_title_hides_neither_arguments_nor_environment(operator, title):
    operator.sh(f"STANDIN_TITLE='{title}' {operator.sglang()} --api-key {SECRET} &")
    assert operator.await_server().argv()[0] == title
    launch = operator.cycle().launch
    assert launch.argv[-4:] == ["--served-model-name", AWKWARD, "--api-key", SECRET]
    assert launch.env.items() >= operator.env.items()


def test_a_title_that_cannot_be_seen_through_is_refused(operator, monkeypatch):
    def forbidden(process):
        raise PermissionError

    monkeypatch.setattr(python_memory, "argument_lists", forbidden)
    operator.sh(f"STANDIN_TITLE=sglang::server {operator.sglang()} &")
    operator.await_server()
    with pytest.raises(DeployError, match=r"has rewritten its title.*ansible_become"):
        operator.survey("auto")


@slow
def test_a_python_under_another_name_is_recognised(operator):
    (operator.host.folder / "chat-server").symlink_to(os.path.realpath(sys.executable))
    operator.sh(f"PATH=$PWD:$PATH {operator.sglang(python='chat-server')} &")
    assert operator.cycle().launch.argv[0] == "chat-server"


@slow
def test_a_vllm_in_a_loop_is_replaced_and_restored(operator, steps):
    vllm = shlex.join(map(str, [STANDINS / "bin/vllm", "serve", operator.host.target, "--port", operator.host.port]))
    operator.sh(f"bash -c {shlex.quote(LOOP.replace('SERVER', vllm + ' --host 127.0.0.1'))} &")
    before = operator.how_it_runs()
    assert steps.deploy(replace=operator.host.port)["replaced"] == "vLLM (by hand)"
    assert "--speculative-config" in operator.host.server().argv()
    assert steps.rollback()["result"] == "rolled back"
    assert operator.how_it_runs() == before
    assert operator.respawns()


@slow
def test_the_playbooks_return_a_retitled_server_to_its_loop_in_tmux(operator):
    needs("tmux")
    host, controller = operator.host, Controller(operator.host.folder)
    operator.env["STANDIN_TITLE"] = "sglang::server"
    operator.write("run.sh", "#!/bin/bash\n" + LOOP.replace("SERVER", operator.sglang()))
    tmux(operator, "new-session", "-d", "-s", "llm", "./run.sh")
    release = operator.adopt()
    controller.hosts["gpu1"] = {**host.variables, "dflash_replace": host.port}
    drafter = write_drafter(host.folder / "drafter.safetensors")
    controller.group = {"dflash_drafter": drafter, "dflash_vllm_command": STANDINS / "bin/vllm"}

    controller.deploy().succeeded()
    assert (host.engine(), host.vllm_option("served-model-name")) == ("vllm", AWKWARD)
    controller.rollback().succeeded()
    assert (host.engine(), multiplexer_of(operator)) == ("sglang", ["tmux: server"])
    assert operator.survey().old.id == release.id
    assert operator.respawns()
    public = [path for path in host.root.rglob("*") if path.is_file() and path.stat().st_mode & 0o044]
    assert [path for path in public if SECRET.encode() in path.read_bytes()] == []
