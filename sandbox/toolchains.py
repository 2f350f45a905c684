"""Finds the folders that the programs on PATH need, and no more of the host than that."""

import os

from mantlet.policy.places import is_within
from mantlet.rules.paths import link_chain
from mantlet.sandbox import shipped


class Toolchains:
    """`roots` are the folders to show, and `token_files` what to hide in them."""

    def __init__(self, search_path: str, home: str, writable: list[str]) -> None:
        self.roots: list[str] = []
        self._home, self._writable = home, writable
        self._prefixes: set[str] = set()
        self._seen: set[str] = set()
        for entry in search_path.split(":"):
            if os.path.isabs(entry):
                self._add_programs(os.path.normpath(entry), follow_links=True)
        for name in shipped.INTERPRETER_STORES:
            self._show(f"{home}/{name}")
        self.token_files = [
            os.path.realpath(path)
            for prefix in self._prefixes
            for name in shipped.TOKEN_FILES
            if os.path.isfile(path := f"{prefix}/{name}")
        ]

    def _add_programs(self, folder: str, follow_links: bool) -> None:
        if folder in self._seen or folder in _SYSTEM_PROGRAMS:
            return
        self._seen.add(folder)
        if not self._fit(folder):
            return
        prefix, parts = os.path.dirname(folder), folder.split("/")
        self._prefixes.add(prefix)
        for name in shipped.COMPANIONS.get(folder.removeprefix(f"{self._home}/"), ()):
            self._show(f"{self._home}/{name}")
        managed = [at for at, part in enumerate(parts) if part in shipped.VERSION_MANAGERS]
        if managed and self._show(root := "/".join(parts[: managed[0] + 1])):
            self._prefixes.add(root)
        elif any(os.path.exists(f"{prefix}/{m}") for m in shipped.PREFIX_MARKS) and self._show(
            prefix
        ):
            self._add_interpreter(f"{folder}/python")
        elif self._show(folder):
            if parts[-1] == "bin" and prefix != self._home:
                for name in shipped.PREFIX_PARTS:
                    self._show(f"{prefix}/{name}")
            # pipx, uv and npm install a program elsewhere, and link to it.
            for entry in os.scandir(folder) if follow_links else ():
                if entry.is_symlink():
                    self._add_interpreter(entry.path)

    def _add_interpreter(self, link: str) -> None:
        for step in link_chain(link)[1:]:
            if os.path.isfile(step) and not any(is_within(step, root) for root in self.roots):
                folder = os.path.dirname(step)
                if "/node_modules/" in step:  # A Node program loads the packages beside it.
                    self._show(step[: step.index("/node_modules/")] + "/node_modules")
                elif os.path.basename(folder) == "bin":
                    self._add_programs(folder, follow_links=False)
                else:
                    self._show(step)  # Its folder may be another project.

    def _fit(self, path: str) -> bool:
        """The workspace has no say in what is shown, and neither home nor it may come along."""
        steps = link_chain(path)
        return os.access(path, os.R_OK) and not (
            any(is_within(step, folder) for step in steps for folder in self._writable)
            or any(is_within(folder, steps[-1]) for folder in (self._home, *self._writable))
            or steps[-1] in ("/tmp", "/var/tmp", "/run", "/var", f"{self._home}/.local")
        )

    def _show(self, path: str) -> bool:
        if not os.path.exists(path) or not self._fit(path):
            return False
        if not any(is_within(path, root) for root in self.roots):
            self.roots.append(path)
        return True


_SYSTEM_PROGRAMS = frozenset(("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/sbin"))
