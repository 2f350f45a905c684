"""Which of the host's paths a sandbox shows, and how."""

from __future__ import annotations

import os

from mantlet.policy import places
from mantlet.policy.places import is_within, is_within_any
from mantlet.rules.errors import ConfigError
from mantlet.rules.lite import TYPE_CHECKING
from mantlet.rules.paths import link_chain, real_path
from mantlet.sandbox import shipped
from mantlet.sandbox.start.toolchains import Toolchains, is_reserved, search_path

if TYPE_CHECKING:
    from mantlet.policy.policy import Policy
    from mantlet.sandbox.protect.git import Repository


class Layout:
    """`writable`, with the workspace first, `readable` and `hidden` list real paths.

    `links` are symlinks to make, so that those can be reached by the names that the user knows.
    """

    def __init__(self, policy: Policy, repository: Repository | None, draft: bool) -> None:
        self.workspace = workspace = policy.workspace
        self.home = places.home()
        self.draft = draft
        settings = policy.settings["sandbox"]
        write, read = (self._configured(key, settings[key]) for key in ("write", "read"))
        outside = [real for real in write.values() if not is_within(real, workspace)]
        # A linked work tree keeps its commits in the main one's git folder.
        if repository and not is_within(repository.common, workspace):
            outside.insert(0, repository.common)
        changeable = [workspace, *outside]
        for name in (*write, *read):
            if _passes_link_in(name, changeable):
                raise ConfigError(
                    f"[sandbox] names {name}, which passes a symlink that commands can change. "
                    "Name the real path."
                )
        # A draft can hold back only changes to the workspace, so it only reads the rest.
        self.writable = [workspace] if draft else changeable
        tools = Toolchains(self.home, changeable)
        system = filter(os.path.isdir, shipped.SYSTEM)
        named = {name: real_path(name) for name in (*system, *tools.roots)} | read | write
        self.readable: list[str] = []
        for real in sorted({*named.values(), *outside}):
            if not self.shows(real):
                self.readable.append(real)
        self.links = {} if self.shows("/var/run") else {"/var/run": "/run"}
        also = (os.path.expanduser("~"), os.environ.get("PWD", ""), *search_path())
        for name in sorted({*named, *filter(os.path.isabs, also)}):
            real = named.get(name) or real_path(name)
            if name != real and not _passes_link_in(name, [*changeable, "/proc"]):
                self._link(name, real)
        self._chosen = [*changeable, *read.values()]
        self._needed = {self.home, *self._chosen, *(named[root] for root in tools.roots)}
        own = (places.state_home(), places.cache_home(), places.config_home())
        private = [*tools.token_files, *map(real_path, own)]
        # What lies in a shown folder and must not be seen.
        self.hidden = [path for path in private if self.shows(path) and os.path.lexists(path)]

    def hide(self, paths: list[str]) -> None:
        """Hide these too, but for the folders that the user chose and the toolchains in them."""
        pending = list(paths)
        for path in pending:
            if path in self._needed or is_within_any(path, self._chosen):
                continue
            if any(is_within(needed, path) for needed in self._needed):
                pending += [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
            elif self.shows(path) and path not in self.hidden:
                self.hidden.append(path)

    def shows(self, path: str) -> bool:
        """Whether the real path `path` lies in a folder that is shown."""
        folders = [*self.writable, *self.readable]
        if is_within(path, self.home):  # The private home covers a folder above it.
            folders = [folder for folder in folders if is_within(folder, self.home)]
        return is_within_any(path, folders)

    def is_free(self, path: str) -> bool:
        """Whether the sandbox can put something of its own at `path`."""
        return not self.shows(path) and not is_within_any(path, self.links)

    def _link(self, name: str, real: str) -> None:
        """The link goes as deep as it can, so that the folders of the private home stay its own."""
        if real != self.home and not self.shows(real):
            return
        place = self._resolve(name)
        if place not in (real, self.home) and not self.shows(place):
            self.links = {p: to for p, to in self.links.items() if not is_within(p, place)}
            self.links[place] = real

    def _resolve(self, path: str) -> str:
        """Where `path` leads in the sandbox, which lacks most of the host's links."""
        folder, name = os.path.split(path)
        if folder == path:
            return "/"
        path = os.path.normpath(os.path.join(folder := self._resolve(folder), name))
        if self.shows(path) and os.path.islink(path) and os.path.exists(path):
            return self._resolve(os.path.join(folder, os.readlink(path)))
        return self.links.get(path, path)

    def _configured(self, key: str, names: list[str]) -> dict[str, str]:
        """The real path of each that exists, by its absolute name."""
        found = {}
        for name in names:
            path = os.path.normpath(os.path.join(self.workspace, os.path.expanduser(name)))
            if is_reserved(real := real_path(path)):
                raise ConfigError(
                    f"[sandbox] {key} cannot name {real}, as the sandbox needs its own. "
                    "Name the folders needed."
                )
            if os.path.exists(real):
                found[path] = real
        return found


def _passes_link_in(path: str, folders: list[str]) -> bool:
    return any(is_within(link, folder) for link in link_chain(path)[:-1] for folder in folders)
