"""Throwaway Debian hosts with real sshd and systemd, through tests/lab/lab."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.balancers import running

SCRIPT = Path(__file__).resolve().parents[1] / "lab/lab"
CONTROLLER = "10.77.0.254"
# Set this to an older interpreter, installed under a folder of its own, for Ansible to use on the hosts.
_GIVEN = Path(os.environ.get("DFLASH_TEST_HOST_PYTHON", "/usr/bin/python3")).resolve()
# Sharing this machine's /usr would hide the host's own.
_PYTHON = None if _GIVEN.is_relative_to("/usr") else _GIVEN
TOOLS = ("debootstrap", "findmnt", "flock", "ip", "nsenter", "rsync", "ssh", "ssh-keygen", "unshare")


def why_unavailable():
    """Return a reason to skip, or None where hosts can boot."""
    if os.geteuid() != 0:
        return "lab hosts need root"
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        return f"lab hosts need {', '.join(missing)}"
    if not _output("findmnt", "--types", "cgroup2", "--options", "rw"):
        return "lab hosts need a writable cgroup2 mount"
    if not _output("unshare", "--net", "--mount", "--pid", "--fork", "echo", "yes"):
        return "lab hosts need the right to create namespaces"
    if _cache() is None:
        return "lab hosts need ~/.cache or the temp folder to be outside overlayfs"
    return None


class Lab:
    """Hosts h1, h2, ... on a network of their own. As a context manager it takes them down at the end."""

    # Tests give the hosts' Python a sitecustomize.py. Benchmarks do not.
    sitecustomize = None

    def __init__(self):
        cache = _cache()
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Short, because ssh's control sockets live below it.
        self.folder = cache / os.urandom(4).hex()
        self.key = self.folder / "key"
        self.known_hosts = self.folder / "known_hosts"
        self.ssh_config = self.folder / "ssh_config"
        self.hosts = []
        self.variables = {"LAB_CACHE": str(cache), "LAB_DIR": str(self.folder)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down()

    def up(self, count, shares=()):
        """Boot the hosts. Each share appears on them read-only, at the same path."""
        self._lab("build")
        shares = [*shares, *([_PYTHON.parents[1]] if _PYTHON else [])]
        shares += [self.sitecustomize.parent] if self.sitecustomize else []
        try:
            self._lab("up", str(count), *(word for share in shares for word in ("--share", share)))
        except BaseException:
            self.down()
            raise
        self.hosts = [f"h{number}" for number in range(1, count + 1)]
        for host in self.hosts if self.sitecustomize else ():
            (debians := self.root(host) / "etc/python3.11/sitecustomize.py").unlink()
            debians.symlink_to(self.sitecustomize)
        return self

    def address(self, host):
        return f"10.77.0.{host.removeprefix('h')}"

    def connection(self, host, user="deploy"):
        """Return a host's inventory variables. The user deploy has sudo without a password."""
        return {
            "ansible_host": self.address(host),
            "ansible_user": user,
            "ansible_ssh_common_args": f"-F {self.ssh_config}",
            "ansible_python_interpreter": str(_PYTHON or "/usr/bin/python3"),
        }

    def run(self, argv, env=None, *, check=False, **options):
        """Run a command on the controller's side of the network, with `env` added to this environment."""
        return self._lab("run", *argv, env=env, check=check, **options)

    def running(self, argv, **options):
        """Like `run`, but in the background for the length of a `with` block."""
        return running([SCRIPT, "run", *argv], env={**os.environ, **self.variables}, **options)

    def ssh(self, host, command, *, input=None, check=True):
        """Run a shell command as root, or as another user with `user@host`."""
        return self._lab("ssh", host, command, input=input, check=check)

    def root(self, host):
        """Return the host's / as this machine sees it, until its next boot. It needs no link."""
        return Path(self._lab("root", host).stdout.strip())

    def reboot(self, host):
        """Cut the power and boot again from the same disk."""
        self._lab("reboot", host)

    def cut(self, host):
        """Drop all of the host's packets."""
        self._lab("cut", host)

    def mend(self, host):
        self._lab("mend", host)

    def limit(self, rate, *links):
        """Slow the links of some hosts, or of "controller", to a rate such as "100mbit" in each direction."""
        for link in links:
            self._lab("rate", link, rate)

    def sent_by_controller(self):
        """Return the bytes that have left the controller. Its link must have been limited."""
        lines = self.run(["cat", "/proc/net/dev"], check=True).stdout.splitlines()
        return next(int(line.split()[9]) for line in lines if line.split()[0] == "uplink:")

    def down(self):
        """Delete the hosts, and end whatever `run` left behind."""
        self._lab("down")
        shutil.rmtree(self.folder)

    def _lab(self, *arguments, env=None, input=None, check=True, **options):
        result = subprocess.run(
            [SCRIPT, *arguments],
            env={**os.environ, **(env or {}), **self.variables},
            input=input or "",
            capture_output=True,
            text=True,
            **options,
        )
        if check and result.returncode:
            raise RuntimeError(f"lab {arguments} exited {result.returncode}:\n{result.stdout}{result.stderr}")
        return result


def _cache():
    """Choose where the hosts' disks go. They are overlays, which cannot be written on another overlay."""
    for cache in (
        Path.home() / ".cache/dflash-deploy/lab",
        Path(tempfile.gettempdir()) / "dflash-deploy-lab",
    ):
        existing = next(path for path in (cache, *cache.parents) if path.exists())
        if _output("stat", "--file-system", "--format=%T", existing) != "overlayfs":
            return cache
    return None


def _output(*argv):
    return subprocess.run(argv, capture_output=True, text=True).stdout.strip()
