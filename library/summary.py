# The work is done by the action plugin of the same name.

DOCUMENTATION = """
module: summary
short_description: Print how each host ended
description:
  - Prints one table for all the hosts of the play.
  - Except in check mode, writes the run's report on the controller, as HTML and as JSON.
"""

EXAMPLES = """
- name: Print how each host ended
  dflash.deploy.summary:
"""

RETURN = """
hosts:
  description: Each host's row. Its C(problem) is null if the host ended as asked.
  type: dict
text:
  description: What was printed.
  type: str
report:
  description: The HTML page's path. The JSON lies beside it.
  type: str
"""
