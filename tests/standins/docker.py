#!/usr/bin/python3
"""The Docker commands that adoption uses, for a lab host. A container is a bare process on the host's network.

It follows Docker's documentation, and has never been compared with a real engine.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

STATE = Path("/var/lib/standin-docker")


def load(name):
    for path in STATE.glob("*.json"):
        details = json.loads(path.read_text())
        if name in (details["Id"], details["Name"][1:]):
            pid = STATE / f"{details['Id']}.pid"
            return {**details, "State": {"Pid": int(pid.read_text()) if pid.exists() else 0}}
    sys.exit(f"Error: No such container: {name}")


def save(details, suffix="json", text=None):
    (STATE / "draft").write_text(text or json.dumps(details))
    (STATE / "draft").rename(STATE / f"{details['Id']}.{suffix}")


def shim(identifier):
    Path("/proc/self/comm").write_text("containerd-shim")
    details = load(identifier)
    while True:
        child = subprocess.Popen(details["Config"]["Cmd"], env=dict(e.split("=", 1) for e in details["Config"]["Env"]))
        save(details, "pid", str(child.pid))
        child.wait()
        if load(identifier)["Stopped"] or load(identifier)["HostConfig"]["RestartPolicy"]["Name"] == "no":
            break
    for suffix in ("pid", "json") if details["HostConfig"]["AutoRemove"] else ("pid",):
        (STATE / f"{identifier}.{suffix}").unlink()


def is_running(details):
    return (STATE / f"{details['Id']}.pid").exists()


def start(details):
    save({**details, "Stopped": False})
    unit = f"--unit=containerd@{os.urandom(4).hex()}"
    subprocess.run(
        ["systemd-run", "-q", unit, __file__, "shim", "-namespace", "moby", "-id", details["Id"]], check=True
    )
    while not is_running(details):
        time.sleep(0.05)


def stop(details, seconds):
    save({**details, "Stopped": True})
    deadline, number = time.monotonic() + seconds, signal.SIGTERM
    while is_running(details):
        with contextlib.suppress(ProcessLookupError):
            os.kill(details["State"]["Pid"], number)
        number = signal.SIGKILL if time.monotonic() > deadline else 0
        time.sleep(0.05)


def run(options):
    policy = {"Name": options.restart, "MaximumRetryCount": 0}
    details = {
        "Id": os.urandom(32).hex(),
        "Name": f"/{options.name or os.urandom(4).hex()}",
        "Config": {"Image": options.subject, "Cmd": options.command, "Env": options.env},
        "HostConfig": {"NetworkMode": "host", "AutoRemove": options.rm, "RestartPolicy": policy},
        "Mounts": [{"Type": "bind", "Source": "/srv", "Destination": "/srv"}],
    }
    start(details)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(load(details["Id"])["State"]["Pid"], signal.SIGTERM))
    while not options.detach and is_running(details):
        time.sleep(0.1)


def main():
    if sys.orig_argv[0] != "docker":
        os.execv("/usr/bin/python3", ["docker", *sys.argv])
    verb, *words = [word for word in sys.argv[1:] if word != "container"]
    if verb == "shim":
        shim(words[-1])
    if verb in ("shim", "version"):
        print("stand-in")
        return
    parser = argparse.ArgumentParser()
    parser.add_argument("--name")
    parser.add_argument("--restart", default="no")
    parser.add_argument("--rm", action="store_true")
    parser.add_argument("-d", "--detach", action="store_true")
    parser.add_argument("-e", "--env", action="append", default=[])
    parser.add_argument("-t", type=int, default=10)
    parser.add_argument("subject")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args(words)
    STATE.mkdir(exist_ok=True)
    if verb == "run":
        run(options)
        return
    details = load(options.subject)
    updated = {**details, "HostConfig": {**details["HostConfig"], "RestartPolicy": {"Name": options.restart}}}
    actions = {
        "inspect": lambda: print(json.dumps([details])),
        "start": lambda: start(details),
        "stop": lambda: stop(details, options.t),
        "update": lambda: save(updated),
    }
    actions[verb]()


if __name__ == "__main__":
    main()
