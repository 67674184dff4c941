"""What a Linux host can tell us and do for us: processes, accounts, GPUs and systemd."""
