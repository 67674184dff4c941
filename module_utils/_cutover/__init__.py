"""The phases of a switch, the guard, and pruning."""
