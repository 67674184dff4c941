"""The vLLM installation that a release runs."""
