"""Finds the system's files that only their owner may read, to hide them from a root sandbox."""

import os
import stat

from mantlet.sandbox import shipped


def root_only_files() -> list[str]:
    """What root could read, by owning it, that others cannot."""
    found = []
    pending = [(os.path.realpath(folder), depth) for folder, depth in shipped.ROOT_ONLY_SEARCH]
    while pending:
        folder, depth = pending.pop()
        try:
            for entry in os.scandir(folder):
                if not entry.is_symlink():
                    mode = entry.stat().st_mode
                    if not mode & stat.S_IROTH or (stat.S_ISDIR(mode) and not mode & stat.S_IXOTH):
                        found.append(entry.path)
                    elif stat.S_ISDIR(mode) and depth > 1:
                        pending.append((entry.path, depth - 1))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
    return found
