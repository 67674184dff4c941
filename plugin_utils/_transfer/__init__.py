"""Getting weights and wheels to the hosts."""
