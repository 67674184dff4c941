"""Releases, and the one operation that makes another of them current."""
