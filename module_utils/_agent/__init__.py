"""The copy of this code that stays on a host, to act when no playbook is running."""
