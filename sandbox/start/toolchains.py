"""Finds the folders that the programs on PATH need, and no more of the host than that."""

import os
from contextlib import suppress

from mantlet.policy.places import is_within, is_within_any
from mantlet.rules.paths import link_chain, real_path
from mantlet.sandbox import shipped
from mantlet.sandbox.network.trust import ca_paths

_SYSTEM_PROGRAMS = frozenset(("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/sbin"))
_MOST_LINKS = 40  # as in the kernel


def search_path() -> list[str]:
    entries = os.environ.get("PATH", "").split(":")
    return [os.path.normpath(entry) for entry in entries if os.path.isabs(entry)]


class Toolchains:
    """`roots` are the paths to show, as programs name them; `token_files`, what to hide in them."""

    def __init__(self, home: str, writable: list[str]) -> None:
        self.roots: list[str] = []
        self._home, self._writable = home, writable
        self._named_home = os.path.normpath(os.path.expanduser("~"))
        self._prefixes: set[str] = set()
        self._seen: set[str] = set()
        self._followed: set[str] = set()
        for entry in search_path():
            self._add_programs(self._in_real_home(entry), follow_links=True)
        for name in shipped.INTERPRETER_STORES:
            self._show(f"{home}/{name}")
        for path in (*ca_paths(), *(os.environ.get(name, "") for name in shipped.ROOT_VARIABLES)):
            if os.path.isabs(path):
                self._show(os.path.normpath(path))
        self.token_files = [
            real_path(path)
            for prefix in self._prefixes
            for name in shipped.TOKEN_FILES
            if os.path.isfile(path := f"{prefix}/{name}")
        ]

    def _in_real_home(self, path: str) -> str:
        """Where HOME names a symlink, PATH does too."""
        if self._named_home != self._home and is_within(path, self._named_home):
            return self._home + path.removeprefix(self._named_home)
        return path

    def _add_programs(self, folder: str, follow_links: bool) -> None:
        if folder in self._seen or folder in _SYSTEM_PROGRAMS:
            return
        self._seen.add(folder)
        if not os.path.isdir(folder) or not self._is_fit(folder):
            return
        prefix = os.path.dirname(folder)
        self._prefixes.add(prefix)
        for name in shipped.COMPANIONS.get(folder.removeprefix(f"{self._home}/"), ()):
            self._show(f"{self._home}/{name}")
        if (manager := _version_manager(folder)) and self._show(manager):
            self._add_installations(manager)
        elif _is_environment(prefix) and self._show(prefix):
            self._add_installations(prefix)
            self._follow(f"{folder}/python")
        else:
            self._show(folder)
            if os.path.basename(folder) == "bin" and prefix != self._home:
                for name in shipped.PREFIX_PARTS:
                    self._show(f"{prefix}/{name}")
            # pipx, uv and npm install a program elsewhere, and link to it. A store's links, of
            # which there are thousands, stay in the store.
            if follow_links and not real_path(folder).startswith(shipped.STORES):
                for entry in os.scandir(folder):
                    if entry.is_symlink():
                        self._follow(entry.path)

    def _add_installations(self, root: str) -> None:
        """Those that are not on PATH show too, and have token files of their own."""
        self._prefixes.add(root)
        for folder in (f"{root}/{name}" for name in shipped.INSTALLATIONS):
            with suppress(OSError):
                self._prefixes.update(f"{folder}/{name}" for name in os.listdir(folder))

    def _follow(self, path: str) -> None:
        """Show the program that a symlink leads to, by each name on the way."""
        for _ in range(_MOST_LINKS):
            if not os.path.islink(path):
                return
            target = os.path.join(real_path(os.path.dirname(path)), os.readlink(path))
            path = self._in_real_home(os.path.normpath(target))
            if path in self._followed:  # rustup and busybox have many names for one program.
                return
            self._followed.add(path)
            # Whoever made the link, it shows no key or other plain file.
            if not (os.path.isfile(path) and os.access(path, os.X_OK) and self._is_fit(path)):
                return
            if not self._has(path):
                self._add_program(path)

    def _add_program(self, path: str) -> None:
        folder = os.path.dirname(path)
        if "/node_modules/" in path:  # A Node program loads the packages beside it.
            self._show(path.partition("/node_modules/")[0] + "/node_modules")
        elif os.path.basename(folder) == "bin":
            self._add_programs(folder, follow_links=False)
        else:
            self._show(path)  # Its folder may be another project.

    def _is_fit(self, path: str) -> bool:
        """What commands can write has no say in what is shown, and no wide folder comes along."""
        steps = link_chain(path)
        real = steps[-1]
        return os.access(path, os.R_OK) and not (
            any(is_within(step, folder) for step in steps for folder in self._writable)
            or any(is_within(folder, real) for folder in (self._home, *self._writable))
            or real in (*shipped.TEMP_FOLDERS, "/var")
            or path == f"{self._home}/.local"
            or is_reserved(real)
        )

    def _has(self, path: str) -> bool:
        return is_within_any(path, self.roots)

    def _show(self, path: str) -> bool:
        if path in self.roots:
            return True
        if not os.path.exists(path) or not self._is_fit(path):
            return False
        if not self._has(path):
            self.roots.append(path)
        return True


def is_reserved(real: str) -> bool:
    """Whether the sandbox needs its own of this folder, so that the host's cannot be shown."""
    return real in ("/", "/dev", "/run") or is_within(real, "/proc")


def _version_manager(folder: str) -> str:
    """The outermost folder of pyenv, nvm or their like that `folder` lies in, if any."""
    names = folder.split("/")
    ends = (at for at, name in enumerate(names, 1) if name in shipped.VERSION_MANAGERS)
    return "/".join(names[: next(ends, 0)])


def _is_environment(prefix: str) -> bool:
    return any(os.path.exists(f"{prefix}/{mark}") for mark in shipped.PREFIX_MARKS)
