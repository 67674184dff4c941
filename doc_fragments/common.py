class ModuleDocFragment:
    DOCUMENTATION = """
options:
  settings:
    description: The checked settings, as M(dflash.deploy.settings) returns them.
    type: dict
    required: true
"""

    SWITCHING = """
options:
  batch:
    description: The names of the hosts that switch together with this one, which its balancers cannot rely on.
    type: list
    elements: str
  caller:
    description: Who is asking, and an id that makes a repeated call report on the first. The action plugin supplies it.
    type: dict
"""
