"""Model files: finding them, reading their headers and storing them by content."""
