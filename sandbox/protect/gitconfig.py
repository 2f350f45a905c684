"""Which git settings a command may see, and which of its changes the host may obey."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache

from mantlet.policy.cache import cached
from mantlet.policy.places import is_within
from mantlet.sandbox import shipped
from mantlet.sandbox.protect.git import Git, pointed_to

Entry = tuple[str, str | None]  # "section.subsection.name", and a value unless the key stands alone

LARGEST = 1 << 20  # of a config that a command wrote

_MOST_REWRITTEN, _LONGEST_VALUE = 100, 4096
_SIGNS_OF_TOKENS = ("header", "token", "pass", "secret", "key", "credential")
_NAME = r"\w[\w./+@-]*"
_NETWORK_URL = (
    r"(?:(?:https?|ssh|git)://(?:\w[^\s/@]*@)?[\w\[]|(?:\w[\w.-]*@)?\w[\w.-]*:(?!:|//))\S*"
)
# Keys whose values git never runs or writes through, with the form of those values.
_BRANCH_KEYS = {
    "remote": rf"\.|{_NAME}",
    "pushremote": _NAME,
    "merge": r"refs/\S+",
    "rebase": r"\w+",
    "description": r"(?s).*",
    "vscode-merge-base": _NAME,
}
# A sparse checkout is left half applied without these.
_SPARSE_KEYS = {
    "core.sparsecheckout": "true|false",
    "core.sparsecheckoutcone": "true|false",
    "index.sparse": "true|false",
    "extensions.worktreeconfig": "true",
    "core.repositoryformatversion": "1",
}
# A promisor remote is not among these: `git status` would send requests to it.
_INERT = {
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode "
    "symlinks autocrlf eol safecrlf sparsecheckout sparsecheckoutcone quotepath",
    "extensions": "objectformat refstorage worktreeconfig relativeworktrees",
    "user": "name email",
    "init": "defaultbranch",
    "commit": "gpgsign",
    "tag": "gpgsign",
    "gc": "auto",
    "index": "sparse version",
    "color": "ui",
    "fetch": "prune",
    "merge": "conflictstyle ff",
    "rebase": "autostash autosquash",
    "rerere": "enabled",
    "pull": "rebase ff",
    "push": "default autosetupremote",
    "advice": "detachedhead",
    "lfs": "repositoryformatversion",
    "remote": "fetch tagopt mirror prune",
    "submodule": "active",
}


def split(key: str) -> tuple[str, str, str]:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    return section, subsection, name


def entry(record: bytes) -> Entry:
    key, has_value, value = os.fsdecode(record).partition("\n")
    return key, value if has_value else None


@lru_cache(maxsize=16)
def parse(git: Git, data: bytes | None) -> list[Entry] | None:
    """As git itself reads `data`, without following includes. None if git cannot."""
    if data is None:
        return None

    def ask_git() -> list[Entry]:
        listing = git.run("/", "config", "--file", "-", "--no-includes", "--list", "-z", data=data)
        if listing is None:
            raise ValueError
        return [entry(record) for record in listing.split(b"\0")[:-1]]

    try:
        return ask_git() if _may_hold_token(data) else cached("git-config", data, ask_git)
    except ValueError:
        return None


def _may_hold_token(data: bytes) -> bool:
    """Such a file is not copied into the cache."""
    text = os.fsdecode(data).lower()
    return any(sign in text for sign in _SIGNS_OF_TOKENS) or without_login(text) != text


def render(entries: Iterable[Entry]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines, last = [], ""
    for key, value in entries:
        section, subsection, name = split(key)
        header = f"[{section} {quoted(subsection)}]" if subsection else f"[{section}]"
        if header != last:
            lines.append(header)
        lines.append(f"\t{name}" if value is None else f"\t{name} = {quoted(value)}")
        last = header
    return os.fsencode("".join(f"{line}\n" for line in lines))


def without_login(text: str) -> str:
    """`text` with the user and password removed from each web address in it."""
    return re.sub(r"(?i)\b(https?://)[^/\s]*@", r"\1", text) if "@" in text else text


def shown(entries: Iterable[Entry]) -> list[Entry]:
    """What a command may see: ordinary settings, and no token."""
    kept = []
    for key, value in entries:
        section, _, name = split(key)
        if section in shipped.GIT_SECTIONS and f"{section}.{name}" not in shipped.GIT_HOST_KEYS:
            kept.append((without_login(key), value and without_login(value)))
    return kept


def holds_token(entries: Iterable[Entry]) -> bool:
    def has_password(text: str) -> bool:
        # A long name alone before the @ is a token too.
        return "@" in text and bool(re.search(r"(?i)https?://([^/\s]*:[^/\s]*|[^/\s]{32,})@", text))

    return any(key.endswith(".extraheader") or has_password(f"{key} {v}") for key, v in entries)


def is_inert(item: Entry, folder: str, workspace: str) -> bool:
    """Whether the host can obey this entry of the git folder `folder` without running anything."""
    key, value = item
    (section, subsection, name), value = split(key), value or ""
    if section in ("remote", "submodule") and name in ("url", "pushurl"):
        return bool(re.fullmatch(rf"{_NETWORK_URL}|(?:file://|/|\.)[^\n:]*", value))
    if key == "core.worktree":
        # As a submodule has it. Any other value aims the host's next checkout at another folder.
        tree = os.path.realpath(os.path.join(folder, value))
        is_plain = is_within(tree, workspace) and "/.git/" not in f"{tree}/".removeprefix(workspace)
        return is_plain and pointed_to(f"{tree}/.git", b"gitdir: ") == folder
    if section == "branch" and subsection:
        return name in _BRANCH_KEYS and bool(re.fullmatch(_BRANCH_KEYS[name], value))
    return _is_listed_inert(section, name) and not value.startswith("-")


def carried_back(
    old: list[Entry], new: list[Entry], real: list[Entry], users: bool = False
) -> tuple[dict[str, list[str]], list[str]]:
    """Of the keys changed from `old` to `new`: those that `real` takes, with values; the rest.

    It takes branch tracking, sparse checkout, and remotes that are new and on the network. A remote
    in a local folder would run that folder's hooks at the user's next push. `users` says that the
    changes are most likely the user's: then it also takes removals and other inert settings.
    """
    before, after = _by_key(old), _by_key(new)
    changed = [key for key in after | before if before.get(key) != after.get(key)]
    remotes = _remotes_in(key for key, _ in real)
    taken = {key: after[key] for key in changed if _adds_network_remote(key, after, remotes)}
    remotes |= _remotes_in(taken)
    for key in changed:
        if _is_safe_change(key, values := after.get(key, []), remotes, users):
            taken[key] = values
    # Each key that is there already costs a process to change.
    for key in sorted(taken.keys() & dict(real).keys())[_MOST_REWRITTEN:]:
        del taken[key]
    return taken, [key for key in changed if key not in taken]


def edited(git: Git, data: bytes, changes: dict[str, list[str]], scratch: str) -> bytes:
    """`data` with `changes` made, so that comments and layout stay."""
    with open(scratch, "wb") as file:
        file.write(data)
    for key in changes.keys() & dict(parse(git, data) or []).keys():
        git.run("/", "config", "--file", scratch, "--unset-all", "--", key)
    with open(scratch, "rb") as result:
        data = result.read()
    added = render((key, value) for key, values in changes.items() for value in values)
    if added and not data.endswith(b"\n"):
        data += b"\n"
    return data + added


def _remotes_in(keys: Iterable[str]) -> set[str]:
    return {remote for section, remote, _ in map(split, keys) if section == "remote"}


def _adds_network_remote(key: str, config: dict[str, list[str]], existing: set[str]) -> bool:
    section, remote, name = split(key)
    if section != "remote" or remote in existing or not re.fullmatch(_NAME, remote):
        return False
    forms = {
        "url": _NETWORK_URL,
        "fetch": rf"\+?refs/[^\s:]+:refs/remotes/{re.escape(remote)}/[^\s:]+",
        "tagopt": "--(no-)?tags",
    }
    urls = config.get(f"remote.{remote}.url")
    if not urls or name not in forms or key not in config:
        return False
    return _all_match(_NETWORK_URL, urls) and _all_match(forms[name], config[key])


def _is_safe_change(key: str, values: list[str], remotes: set[str], users: bool) -> bool:
    """No `values` means that the key is removed."""
    section, subsection, name = split(key)
    if section == "branch" and subsection and name in _BRANCH_KEYS:
        if name.endswith("remote") and not {".", *remotes}.issuperset(values):
            return False  # Git reads an unknown remote's name as a local path.
        return _all_match(_BRANCH_KEYS[name], values)
    if key in _SPARSE_KEYS:
        return _all_match(_SPARSE_KEYS[key], values)
    return users and (not values or (not subsection and _is_listed_inert(section, name)))


def _is_listed_inert(section: str, name: str) -> bool:
    return name in _INERT.get(section, "").split()


def _all_match(form: str, values: list[str]) -> bool:
    return all(len(value) <= _LONGEST_VALUE and re.fullmatch(form, value) for value in values)


def _by_key(entries: list[Entry]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for key, value in entries:
        values.setdefault(key, []).append("true" if value is None else value)
    return values
