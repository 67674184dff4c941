"""The subcommands that act on hosts: each is a thin front for a playbook."""
