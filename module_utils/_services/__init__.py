"""The ways in which a release is started, stopped and watched."""
