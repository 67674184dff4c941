"""Real Docker, Compose and podman on a lab host. Their images are nearly empty, and borrow the host's /usr."""

import json
import shlex

from tests.support.gpus import STANDINS, Gpus
from tests.support.lab import Lab
from tests.support.lab_hosts import PORT, REQUEST, LabHost

IMAGE = "example.com/vllm:1"
INNER_PORT = 8000
# A lab host has neither CAP_MKNOD nor a /proc/sys that can be written, and its root is overlayfs.
_SETTINGS = {
    "/etc/docker/daemon.json": '{"storage-driver": "vfs", "ip-forward": false, "iptables": false}',
    "/etc/containers/storage.conf": '[storage]\ndriver = "vfs"\nrunroot = "/run/pods"\ngraphroot = "/var/lib/pods"',
    "/etc/containers/containers.conf": (
        '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\ndefault_sysctls = []\n'
        'pids_limit = 0\n[engine]\nruntime = "runc"'
    ),
    "/etc/containers/registries.conf.d/lab.conf": '[[registry]]\nlocation = "localhost:5000"\ninsecure = true',
}
# Docker offers --gpus if it finds this program. It gives the container nothing, and notes what it was asked for.
_HOOK = """#!/usr/bin/python3
import json, sys
env = json.load(open(json.load(sys.stdin)["bundle"] + "/config.json"))["process"]["env"]
open("/run/granted", "w").write([each for each in env if each.startswith("NVIDIA_VISIBLE_DEVICES=")][-1])
"""
_HOOK_PATH = "/usr/bin/nvidia-container-runtime-hook"
_GPU_FOLDER = "/var/lib/standin-gpus:/run/standin-gpus"
EMPTY_ROOT = (
    "mkdir -p usr etc root sbin; install -d -m 1777 tmp; ln -s usr/bin usr/lib usr/lib64 .; "
    "echo root:x:0:0::/root:/bin/sh > etc/passwd; echo root:x:0: > etc/group"
)


def container_lab():
    lab = Lab()
    lab.variables["LAB_PACKAGES"] = "docker.io,docker-compose,docker-registry,podman,netavark,runc,iptables"
    return lab


def import_command(engine, name, entry_point, content=""):
    changes = ["--change", f"ENTRYPOINT {json.dumps(list(map(str, entry_point)))}"] if entry_point else []
    imported = shlex.join([engine, "import", *changes, "-", name])
    return f"cd $(mktemp -d); chmod 755 .; {EMPTY_ROOT}; {content or ':'}; tar c . | {imported}"


class ContainerHost(LabHost):
    def __init__(self, lab, runs, shares=(), name="h1"):
        """`runs` is docker or podman. With podman, Docker is switched off."""
        super().__init__(lab, name)
        self.runs = runs
        self._volumes = [f"{path}:{path}:ro" for path in ("/usr", STANDINS, *shares)]
        self._has_gpus = False
        for path, text in _SETTINGS.items():
            self.write(path, text)
        self.sh("systemctl disable --now docker-registry; systemctl reset-failed")
        self.sh(
            "systemctl restart docker" if runs == "docker" else "systemctl mask --now docker.socket docker containerd"
        )
        self.sh(import_command(runs, "example.com/base", []))

    def write(self, path, text):
        self.sh(f"install -D -m 755 /dev/stdin {shlex.quote(path)}", input=text)

    def add_gpus(self, toolkit=True):
        Gpus().install(self.lab, self.name)
        self._has_gpus = True
        if toolkit:
            self.add_toolkit()
        return self

    def add_toolkit(self):
        if self.runs == "docker":
            self.write(_HOOK_PATH, _HOOK)
            self.sh("systemctl restart docker")
            return
        source, destination = _GPU_FOLDER.split(":")
        devices = [{"name": uuid, "containerEdits": {"env": [f"GRANTED_{i}=1"]}} for i, uuid in enumerate(Gpus().uuids)]
        mounts = [{"hostPath": source, "containerPath": destination, "options": ["bind", "rw"]}]
        spec = {
            "cdiVersion": "0.3.0",
            "kind": "nvidia.com/gpu",
            "devices": devices,
            "containerEdits": {"mounts": mounts},
        }
        self.write("/etc/cdi/nvidia.json", json.dumps(spec))

    def add_image(self, name=IMAGE, entry_point=(STANDINS / "bin/vllm", "serve"), content=""):
        self.sh(import_command(self.runs, name, entry_point, content))
        return self.image_id(name)

    def image_id(self, name):
        found = self.sh(f"{self.runs} image inspect --format '{{{{.Id}}}}' {name}", check=False)
        return found.removeprefix("sha256:")

    @property
    def arguments(self):
        """Return dflash_container_args. Under podman, the simulated GPUs come through CDI."""
        volumes = [*self._volumes, *[_GPU_FOLDER] * (self._has_gpus and self.runs == "docker")]
        return ["--cap-drop", "MKNOD", *(word for volume in volumes for word in ("-v", volume))]

    def compose(self, model="/srv/target", ports=(f"{PORT}:{INNER_PORT}",), networks=None, **more):
        """Run the stand-in SGLang as the service `llm`, beside a service `client` that only waits."""
        volumes = [*self._volumes, *[_GPU_FOLDER] * self._has_gpus]
        common = {"image": "example.com/base", "cap_drop": ["MKNOD"], "restart": "always", "volumes": volumes}
        common |= {"networks": networks} if networks else {}
        server = {
            **common,
            "command": f"python3 -m sglang.launch_server --model-path {model} --host 0.0.0.0 --port {INNER_PORT}",
            "environment": {"PYTHONPATH": str(STANDINS)},
            "ports": list(ports),
            "volumes": [*volumes, "/srv:/srv:ro"],
            **more,
        }
        client = {**common, "command": "sleep infinity", "stop_signal": "SIGKILL"}
        project = {"services": {"llm": server, "client": client}, "networks": {name: {} for name in networks or []}}
        self.write("/etc/shop/compose.yml", json.dumps(project))
        self.sh("docker-compose -f /etc/shop/compose.yml up -d")
        self.await_engine("sglang")

    def engine_by_name(self, name):
        """Ask from the project's other container."""
        url = f"http://{name}:{INNER_PORT}/v1/models"
        reply = json.loads(self.sh(f"docker exec -i shop_client_1 python3 - {url}", input=REQUEST))
        return reply and reply["data"][0]["owned_by"]

    def inspect(self, name="dflash-vllm-default"):
        return json.loads(self.sh(f"{self.runs} container inspect {name}"))[0]

    def containers(self, *flags):
        return sorted(self.sh(f"{self.runs} ps {' '.join(flags)} --format '{{{{.Names}}}}'").split())
