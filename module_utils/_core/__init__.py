"""Errors, files and other groundwork. Everything in module_utils uses the standard library alone."""
