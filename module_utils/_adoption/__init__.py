"""Finding the operator's server, and working out how it can be stopped and started again."""
