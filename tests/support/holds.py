"""Holding a stand-in at one point of its life, so that a fault can strike exactly there."""

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until


class Hold:
    """The points are nvidia-smi, vllm-import, and sglang- or vllm- with load, chat, completion or exit."""

    def __init__(self, gpu_folder, point, condition="true"):
        folder = gpu_folder / "holds"
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
        (folder / point).write_text(condition)
        self._held = folder / f"{point}.held"

    def await_reached(self, playbook=None):
        def ended():
            return playbook is not None and playbook.poll() is not None

        wait_until(lambda: self._held.exists() or ended(), 90, interval=0.05)
        assert self._held.exists(), f"{self._held.stem} was never reached. {playbook.stdout.read() if ended() else ''}"

    def release(self):
        self._held.unlink(missing_ok=True)
