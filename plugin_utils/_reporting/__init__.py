"""What a run shows: the plan, tables and the report."""
