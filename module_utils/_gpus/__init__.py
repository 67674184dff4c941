"""All that knows a GPU vendor."""
