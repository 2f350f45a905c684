"""Keeps what commands write out of the code that this process runs.

mantlet loads modules when it first needs them, and so after commands have run. Its install is
protected. But `python -c`, a notebook, PYTHONPATH or an editable project also put the workspace on
`sys.path`, where a command's `shlex.py` would pass for the real one.
"""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import PathFinder  # `importlib` would slow a cold start.

from mantlet import __version__
from mantlet.policy.places import install_paths, is_within
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import link_chain

if TYPE_CHECKING:
    from collections.abc import Iterable
    from importlib.machinery import ModuleSpec
    from types import FrameType

# These only grow: what a sandbox has written outlasts it.
_writable: frozenset[str] = frozenset()
_protected: frozenset[str] = frozenset()


def keep_from(writable: list[str]) -> list[str]:
    """Import nothing for mantlet from these folders, but for the paths returned.

    Those hold its install and its libraries, and the sandbox must protect them.
    """
    global _writable, _protected
    libraries = filter(_holds_libraries, _search_path())
    own = [path for path in (*install_paths(), *libraries) if _passes(path, writable)]
    _writable = _writable.union(writable)
    _protected = _protected.union(own).difference(_writable)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    return own


def safe_path() -> list[str]:
    """`sys.path` without the entries that commands can write to."""
    return [entry for entry in _search_path() if not _is_open(entry)]


def _search_path() -> list[str]:
    """Python looks for the empty entry in the current folder, wherever that is by then."""
    try:
        here = os.getcwd()
    except OSError:
        here = ""
    return [entry or here for entry in sys.path if isinstance(entry, str)]


def _holds_libraries(entry: str) -> bool:
    installed_here = f"{entry}/mantlet-{__version__}.dist-info"  # by `pip install --target`
    return os.path.isabs(entry) and (entry.endswith("-packages") or os.path.isdir(installed_here))


def _passes(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(step, folder) for step in link_chain(path) for folder in folders)


def _is_open(path: str) -> bool:
    if any(is_within(os.path.normpath(path), own) for own in _protected):
        return False
    return not os.path.isabs(path) or _passes(path, _writable)


def _is_for_mantlet(module: str, frame: FrameType | None) -> bool:
    """Whether mantlet asks, itself or through a library, and not a callback of the program's."""
    while frame:
        name, file = (str(frame.f_globals.get(key) or "") for key in ("__name__", "__file__"))
        if name.startswith("mantlet."):
            return True
        if name == "__main__" or (os.path.isabs(file) and _is_open(file)):
            return False
        frame = frame.f_back
    return module in sys.stdlib_module_names  # A library's own thread could work for either.


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """None leaves the import to Python's own finders."""
        if path is not None or len(safe := safe_path()) == len(sys.path):
            return None
        if not _is_for_mantlet(name, sys._getframe(1)):
            return None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, safe if finder is PathFinder else None)
                if spec and not (spec.has_location and _is_open(str(spec.origin))):
                    return spec
        raise ModuleNotFoundError(f"No module named {name!r} outside the workspace", name=name)


_FINDER = _Finder()
