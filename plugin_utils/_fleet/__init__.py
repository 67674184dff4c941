"""Rolling out over many hosts."""
