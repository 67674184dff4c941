# The work is done by the action plugin of the same name.

DOCUMENTATION = """
module: compile_caches
short_description: Give a host what a like host has compiled
description:
  - Looks among the play's hosts for one that has passed the gate with the same GPUs, driver and launch. Its caches of
    vLLM, Triton and FlashInfer are fetched once, and sent with rsync and a checksum. No file is replaced.
  - It fails no host. Where the caches cannot be had, it warns.
extends_documentation_fragment:
  - dflash.deploy.common
options:
  release:
    description: The id that M(dflash.deploy.release) returned.
    type: str
    required: true
"""

EXAMPLES = """
- name: Give it the canary's compile caches
  dflash.deploy.compile_caches:
    release: "{{ __dflash_release.id }}"
    settings: "{{ __dflash }}"
"""

RETURN = """
source:
  description: The host whose caches it was given, or null.
  type: str
  returned: always
"""
