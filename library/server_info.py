from ..module_utils._adoption.server_info import server_info
from ..module_utils._core.module import run_module

DOCUMENTATION = """
module: server_info
short_description: List a host's SGLang and vLLM servers, and its GPUs
description:
  - Needs no settings, and changes nothing.
"""

EXAMPLES = """
- name: List the servers and GPUs
  dflash.deploy.server_info:
"""

RETURN = """
servers:
  description: Each server's C(engine), C(port), C(user) and C(model).
  type: list
gpus:
  description: Each card's C(name) and C(total_mib).
  type: list
no_gpus:
  description: Why C(nvidia-smi) listed none, if it failed.
  type: str
needs_root:
  description: Whether a server is another user's or a system unit, and so cannot be stopped as this user.
  type: bool
"""

if __name__ == "__main__":
    run_module({}, lambda module: server_info())
