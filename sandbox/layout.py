"""Which of the host's paths a sandbox shows, and how."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from mantlet.policy import places
from mantlet.policy.places import is_within
from mantlet.rules.errors import ConfigError
from mantlet.rules.paths import link_chain
from mantlet.sandbox import shipped
from mantlet.sandbox.network.trust import ca_paths
from mantlet.sandbox.toolchains import Toolchains

if TYPE_CHECKING:
    from mantlet.policy.policy import Policy
    from mantlet.sandbox.protect.git import Repository


class Layout:
    def __init__(self, policy: Policy, repository: Repository | None, draft: bool) -> None:
        self.workspace = workspace = policy.workspace
        self.home = places.home()
        self.draft = draft
        settings = policy.settings["sandbox"]
        # A linked work tree keeps its commits in the main one's git folder.
        shared = [repository.common] if repository else []
        shared = [folder for folder in shared if not is_within(folder, workspace)]
        extra = self._configured("write", settings["write"], [workspace])
        # Real paths. The workspace comes first.
        self.writable = [workspace, *(shared + list(extra.values())) * (not draft)]
        tools = Toolchains(os.environ.get("PATH", ""), self.home, [workspace, *shared])
        certificates = [p for p in ca_paths() if not is_within(p, workspace)]
        # Each real path, by the name that programs know it under.
        self.readable = {path: path for path in shipped.SYSTEM if os.path.isdir(path)}
        self.links = {path: os.readlink(path) for path in self.readable if os.path.islink(path)}
        for path in self.links:
            del self.readable[path]
        for path in sorted([*tools.roots, *certificates, *(shared + list(extra.values())) * draft]):
            self._show(path, os.path.realpath(path))
        wanted = self._configured("read", settings["read"], self.writable)
        for path, real in wanted.items():
            self._show(path, real)
        self.links.update((path, real) for path, real in extra.items() if path != real)
        own = [places.state_home(), places.cache_home(), places.config_home()]
        private = [*tools.token_files, *map(os.path.realpath, own)]
        self._needed = [*self.writable, *tools.roots, *wanted.values()]
        # What lies in a shown folder and must not be seen.
        self.hidden = [p for p in private if self.shows(p) and os.path.lexists(p)]

    def hide(self, paths: list[str]) -> None:
        """Hide these too, but for those that hold something to be shown."""
        unneeded = [p for p in paths if not any(is_within(n, p) for n in self._needed)]
        self.hidden = list(dict.fromkeys([*self.hidden, *filter(self.shows, unneeded)]))

    def shows(self, path: str) -> bool:
        """Whether the real path `path` lies in a folder that is shown."""
        folders = [*self.writable, *self.readable.values()]
        if is_within(path, self.home):  # The private home covers a folder above it.
            folders = [folder for folder in folders if is_within(folder, self.home)]
        return any(is_within(path, folder) for folder in folders)

    def _show(self, path: str, real: str) -> None:
        if not self.shows(real):
            self.readable[real] = real
        if path != real and not self.shows(os.path.dirname(path)) and path not in self.links:
            self.links[path] = real

    def _configured(self, key: str, names: list[str], untrusted: list[str]) -> dict[str, str]:
        found = {}
        for name in names:
            path = os.path.normpath(os.path.join(self.workspace, os.path.expanduser(name)))
            *links, real = link_chain(path)
            if any(is_within(link, folder) for link in links for folder in untrusted):
                raise ConfigError(
                    f"[sandbox] {key} names {name}, which passes a symlink that commands can "
                    "change. Name the real path."
                )
            if real == "/":
                raise ConfigError(f"[sandbox] {key} cannot name /. Name the folders needed.")
            if os.path.exists(real) and not is_within(real, self.workspace):
                found[path] = real
        return found
