"""The whole migration, and its rollback, on this machine's CPU."""
