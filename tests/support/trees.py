"""A folder's files, for comparing before and after."""


def snapshot(folder, but=()):
    """Return each path with its time of change. Logs grow by themselves, and can be left out by suffix."""
    paths = (path for path in folder.rglob("*") if path.suffix not in but)
    return {str(path.relative_to(folder)): None if path.is_dir() else path.lstat().st_mtime_ns for path in paths}
