"""Groundwork on the controller: its paths, its libraries, and what a run keeps between tasks."""
