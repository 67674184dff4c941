from dataclasses import asdict

from ..module_utils._core.files import Json
from ..module_utils._core.module import Module, run_module
from ..module_utils._gpus.nvidia import read_gpus, system_memory

DOCUMENTATION = """
module: gpu_facts
short_description: Gather facts about NVIDIA GPUs
description:
  - Runs C(nvidia-smi -q -x) from C(PATH), and sets the fact C(nvidia_gpus).
"""

EXAMPLES = """
- name: Gather facts about NVIDIA GPUs
  dflash.deploy.gpu_facts:
"""

RETURN = """
ansible_facts:
  description: >-
    C(nvidia_gpus), a list with each card's C(index), C(uuid), C(name), C(total_mib), C(used_mib), C(mig) and
    C(processes). A figure is null where C(nvidia-smi) gives none. For a card with no total, as with unified
    memory, C(unified_estimate) has the host's own C(total_mib) and C(available_mib).
  type: dict
"""


def gather(module: Module) -> Json:
    gpus = [{**asdict(gpu), "unified_estimate": None if gpu.total_mib else system_memory()} for gpu in read_gpus()]
    return {"ansible_facts": {"nvidia_gpus": gpus}}


if __name__ == "__main__":
    run_module({}, gather)
