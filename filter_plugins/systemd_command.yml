---
DOCUMENTATION:
  name: systemd_command
  short_description: Quote a command for ExecStart
  description: systemd passes each word on unchanged, whatever quotes, C(%) or C($) it holds.
  options:
    _input:
      description: A program and its arguments.
      type: list
      required: true

EXAMPLES: |
  line: "ExecStart={{ ['/bin/echo', '100%'] | dflash.deploy.systemd_command }}"

RETURN:
  _value:
    description: The value of C(ExecStart).
    type: str
