"""Working out the new release, and checking all that can be known while the old server serves."""
