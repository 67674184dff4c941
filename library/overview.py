# The work is done by the action plugin of the same name.

DOCUMENTATION = """
module: overview
short_description: Print what was read from every host
description:
  - Gathers what M(dflash.deploy.status), M(dflash.deploy.log_info) or M(dflash.deploy.release_info) last returned.
  - That includes hosts that failed or could not be reached.
  - For C(prometheus), it also writes the scrape targets to C(dflash_prometheus_targets) on the controller.
options:
  of:
    description: What was read.
    type: str
    required: true
    choices: [status, verify, logs, releases, prometheus]
"""

EXAMPLES = """
- name: Print what was read from every host
  dflash.deploy.overview:
    of: status
  run_once: true
"""

RETURN = """
hosts:
  description: What was read from each host, whether it was C(reachable), and its C(problem) or null.
  type: dict
text:
  description: What was printed.
  type: str
"""
