"""Measuring a server, and judging the figures."""
