"""Keeps what commands write out of the code that this process runs.

mantlet loads modules when it first needs them, and so after commands have run. Its install is
protected. But `python -c`, a notebook, PYTHONPATH or an editable project also put the workspace on
`sys.path`, where a command's `shlex.py` would pass for the real one.
"""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import PathFinder  # `importlib` would slow a cold start.
from contextlib import suppress
from functools import lru_cache

from mantlet.policy import places
from mantlet.policy.places import install_paths, is_within_any
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import link_chain

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from importlib.metadata import DistributionFinder
    from types import FrameType, ModuleType

# These only grow: what a sandbox has written outlasts it.
_writable: frozenset[str] = frozenset()
_protected: frozenset[str] = frozenset()


def keep_from(writable: list[str]) -> list[str]:
    """Import nothing for mantlet from these folders, but for the paths returned.

    Those hold its install, its libraries and its own files, and the sandbox must protect them.
    """
    global _writable, _protected
    steps = (step for path in _relied_on() for step in link_chain(path))
    own = [step for step in dict.fromkeys(steps) if is_within_any(step, writable)]
    _writable = _writable.union(writable)
    _protected = _protected.union(own).difference(_writable)
    if sys.pycache_prefix and _is_open(sys.pycache_prefix):
        sys.pycache_prefix = None
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    return own


def safe_path() -> list[str]:
    """`sys.path` without the entries that commands can write to."""
    try:
        here = os.getcwd()  # Python looks for the empty entry there, wherever that is by then.
    except OSError:
        here = ""
    entries = (os.path.join(here, entry) for entry in sys.path if isinstance(entry, str))
    return [entry for entry in entries if not _is_open(entry)]


def _relied_on() -> Iterator[str]:
    yield from install_paths()
    # The prefix may be the workspace itself, and helpers are started from it later.
    yield from (sys.executable, f"{sys.prefix}/bin", f"{sys.prefix}/pyvenv.cfg")
    yield f"{sys.base_prefix}/lib"
    record = f"mantlet-{sys.modules['mantlet'].__version__}.dist-info"
    # An entry that an earlier sandbox could write is not redeemed by what it holds now.
    for entry in safe_path():
        is_target = os.path.isdir(f"{entry}/{record}")  # pip's --target
        if is_target or os.path.basename(entry) in ("site-packages", "dist-packages"):
            yield entry
    yield from (places.state_home(), places.cache_home(), config := places.config_home())
    # The user's hooks and definitions are read unjudged, wherever they lead. Config has trust.
    yield from (path for path in _linked(config, 3) if path != f"{config}/config.toml")


def _linked(folder: str, depth: int) -> Iterator[str]:
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            # A skill's folder may be the whole workspace, which cannot be protected.
            if entry.is_symlink() or entry.name.lower() == "skill.md":
                yield entry.path
            if depth > 1 and os.path.isdir(entry.path):
                yield from _linked(entry.path, depth - 1)


def _is_open(path: str) -> bool:
    return not os.path.isabs(path) or _passes(path, _writable, _protected)


@lru_cache(4096)
def _passes(path: str, folders: frozenset[str], but: frozenset[str]) -> bool:
    """Only a path that passes them already can be led elsewhere by a command, so answers keep."""
    return any(
        is_within_any(step, folders) and not is_within_any(step, but) for step in link_chain(path)
    )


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
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """None leaves the import to Python's own finders."""
        if path is not None and not any(_is_open(str(entry)) for entry in path):
            return None
        if not _is_for_mantlet(name, sys._getframe(1)):
            return None
        safe = safe_path() if path is None else [e for e in path if not _is_open(str(e))]
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, safe if finder is PathFinder else path, target)
                if spec and not (spec.has_location and _is_open(str(spec.origin))):
                    return spec
        raise ModuleNotFoundError(f"No module named {name!r} outside the workspace", name=name)

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> tuple[()]:
        """Narrow the search that the next finders share: pydantic and others load plugins so."""
        if context and context.path is sys.path and _is_for_mantlet("", sys._getframe(1)):
            vars(context)["path"] = safe_path()
        return ()


_FINDER = _Finder()
