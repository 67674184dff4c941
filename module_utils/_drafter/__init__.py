"""Rebuilding a DFlash drafter's config.json."""
