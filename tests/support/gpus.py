"""Simulated GPUs, as the stand-in engines and the stand-in nvidia-smi read them."""

import json
import shlex
import uuid
from dataclasses import dataclass
from pathlib import Path

STANDINS = Path(__file__).resolve().parents[1] / "standins"


@dataclass(frozen=True)
class Gpus:
    count: int = 2
    name: str = "NVIDIA H100 80GB HBM3"
    total_mib: int | None = 81559  # None reads as N/A, as with unified memory.
    used_mib: int = 4  # On each card, by nothing that a test can stop.
    hide_pids: bool = False  # As in a container.
    broken: bool = False  # nvidia-smi fails, as after a driver upgrade.

    @property
    def uuids(self):
        return [f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(index))}" for index in range(self.count)]

    def write(self, folder):
        """Fill a folder for CUDA_STANDIN_DIR, and return it. Running workers keep their memory."""
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o1777)
        (folder / "gpus.json").write_text(self._json())
        return folder

    def install(self, lab, host):
        """Give a lab host these cards, across reboots, and nvidia-smi. The lab must share STANDINS."""
        script = f"""set -e
            install -d -m 1777 /var/lib/standin-gpus
            cat > /var/lib/standin-gpus/gpus.json
            echo 'L /run/standin-gpus - - - - /var/lib/standin-gpus' > /etc/tmpfiles.d/standin-gpus.conf
            systemd-tmpfiles --create standin-gpus.conf
            ln -sf {shlex.quote(str(STANDINS / "bin/nvidia-smi"))} /usr/local/bin/
        """
        lab.ssh(host, script, input=self._json())

    def _json(self):
        card = {"name": self.name, "total_mib": self.total_mib, "used_mib": self.used_mib}
        cards = [{"uuid": name, **card} for name in self.uuids]
        return json.dumps({"cards": cards, "hide_pids": self.hide_pids, "broken": self.broken})
