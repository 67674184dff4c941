"""After the deploy: looking at a host, and leaving it."""
