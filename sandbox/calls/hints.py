"""When a command fails because of the sandbox: why, and the setting that would permit it."""

from __future__ import annotations

import os
import re

from mantlet.policy.places import is_within, is_within_any
from mantlet.rules.lite import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator

    from mantlet.rules.rule import Rule
    from mantlet.sandbox.session import Session

_MOST_HINTS = 3
_TAIL = 8192
_WRITE = r"read-only file system|EROFS|resource busy|EBUSY|text file busy|ENOENT: .* mkdir"
_ACCESS = r"permission denied|EACCES|not permitted|EPERM"
_ABSENT = r"no such file|ENOENT|not found|can(?:no|')t (?:open|access|find|cd)|does not exist"
_NO_ROUTE = (
    r"network is unreachable|ENETUNREACH|name resolution|could not resolve (?:host|proxy)\w*"
    r"|EAI_AGAIN|ENOTFOUND|name or service not known|unknown ?host\w*"
)
_NO_SOCKET = rf"(?:SOCK_DGRAM|UDP[46]?|netlink|socket\.__init__)(?s:.{{0,500}}?)(?:{_ACCESS})"
_SYMPTOMS = {
    _NO_ROUTE: (
        "The sandbox has no direct network. Programs that honour HTTPS_PROXY reach the hosts "
        "listed in `allow` under [network]."
    ),
    r"docker daemon|docker\.sock|your authentication agent|failed to connect to bus": (
        "The sandbox reaches no socket of the host, such as Docker's. Run this outside it."
    ),
    "connection refused|ECONNREFUSED|couldn't connect to server": (
        "If that server runs outside the sandbox, list its port in `lend` under [network]."
    ),
}
_TO_WRITE = "To permit it, list it or its folder in `write` under [sandbox]."
_CHECKOUT = (
    "Git could not replace a protected or hidden file. It can on a command line of git alone, if "
    "the file is unedited and no other process is in the sandbox. For `.mantlet` and the paths of "
    "your own rules, run git outside."
)
_PATH = r"""'([^'\n]+)'|"([^"\n]+)"|\u2018(.+?)\u2019|([^\s'":,;()\[\]]+)"""


def explain(session: Session, output: str, script: str, folder: str, read_only: bool) -> list[str]:
    """`output` is the end of what the failed command printed."""
    hints = _hints(session, output[-_TAIL:], script, folder, read_only)
    return list(dict.fromkeys(hints))[:_MOST_HINTS]


def _says(pattern: str, text: str) -> bool:
    # Whole words, since a ModuleNotFoundError holds ENOTFOUND.
    return re.search(rf"\b(?:{pattern})\b", text, re.IGNORECASE) is not None


def _hints(
    session: Session, output: str, script: str, folder: str, read_only: bool
) -> Iterator[str]:
    for line in output.splitlines():
        if _says("unable to unlink", line) and _says(_WRITE, line) and not read_only:
            yield _CHECKOUT
        elif _says(f"{_WRITE}|{_ACCESS}|{_ABSENT}", line):
            yield from _about_line(session, line, folder, read_only)
    yield from (hint for pattern, hint in _SYMPTOMS.items() if _says(pattern, output))
    if session.machine.namespaces and _says("no space left on device|ENOSPC", output):
        yield "The sandbox's /tmp and home are limited by `temp_mb` under [limits]."
    if not session.machine.namespaces and _says(_NO_SOCKET, output):
        yield "Without user namespaces, commands get TCP and unix stream sockets, and no others."
    if session.layout.draft and _says("cross-device|EXDEV|value too large|EOVERFLOW", output):
        yield (
            "A draft cannot rename a folder that the workspace already has (copy it, then remove "
            "it), or change a file of another user or group. Run without --draft for that."
        )
    for path, rule in session.guard.targets.hidden.items():
        name = re.escape(os.path.basename(path))
        if rule and re.search(rf"(?<![\w.-]){name}(?![\w-]|\.\w)", f"{script}\n{output}"):
            yield _hidden(session, path, rule)


def _about_line(session: Session, line: str, folder: str, read_only: bool) -> Iterator[str]:
    """Each word of an error message may be the path that failed."""
    writing = _says(_WRITE, line) or (_says(_ACCESS, line) and not session.machine.namespaces)
    absent = _says(_ABSENT, line) and not writing
    for word in map("".join, re.findall(_PATH, line[:1000])):
        is_program = line.startswith(f"{word}: ") and line.count(": ") >= 2
        if not is_program:
            named = session.layout.home + word[1:] if word.startswith("~/") else word
            path = os.path.normpath(os.path.join(folder, named))
            yield from _about_path(session, path, writing, absent, read_only)


def _about_path(
    session: Session, path: str, writing: bool, absent: bool, read_only: bool
) -> Iterator[str]:
    layout, targets = session.layout, session.guard.targets
    if path in (layout.workspace, "/") or "\0" in path:
        return
    private = [session.plan["environment"].get(name) for name in ("HOME", "TMPDIR")]
    if not session.machine.namespaces and any(p and is_within(path, p) for p in private):
        return
    if targets.is_writable(path):
        if writing:
            yield from _about_workspace(session, path, read_only)
    elif is_within_any(path, layout.hidden):
        yield f"{path} is hidden in the sandbox, because it can hold passwords or tokens."
    elif layout.shows(path) and not absent:
        if writing and layout.draft:
            yield f"{path} is outside the draft, so it is read-only. Run without --draft."
        elif writing:
            yield f"{path} is read-only in the sandbox. {_TO_WRITE}"
    elif _is_left_out(session, path):
        yield (
            f"{path} is outside the workspace, so the sandbox hides it. To show it, list it in "
            "`read` or `write` under [sandbox]."
            + ("" if session.machine.namespaces else " For temporary files, use $TMPDIR.")
        )
    elif writing and not absent and not is_within_any(path, ("/proc", "/dev", "/sys", "/run")):
        yield f"{path} is outside the workspace. {_TO_WRITE}"


def _about_workspace(session: Session, path: str, read_only: bool) -> Iterator[str]:
    targets = session.guard.targets
    for top, rule in targets.hidden.items():
        if rule and (is_within(path, top) or is_within(top, path)):
            yield _hidden(session, top, rule)
    for top, rule in targets.guarded.items():
        if is_within(path, top) or is_within(top, path):
            why = f"by {_named(rule)}" if rule else "because the host would obey it"
            how = _how_to_lift(rule) if rule else "Change it outside the sandbox."
            held = "" if is_within(path, top) else ", which also holds its folders in place"
            yield f"{_short(session, top)} is protected {why}{held}. {how}"
            return
    if read_only:
        yield "The workspace is read-only for this command: in plan mode, or as it only reads."


def _is_left_out(session: Session, path: str) -> bool:
    """Whether the host has the first folder of `path` that the sandbox lacks.

    Looking deeper would let a command learn, through its errors, which files the user has.
    """
    layout = session.layout
    known = (*layout.writable, *layout.readable, layout.home, "/tmp", "/var/tmp")
    if layout.shows(path) or f"{path}/".startswith(
        ("/proc/", "/dev/", "/sys/", *(f"{p}/" for p in layout.links))
    ):
        return False
    while not any(is_within(folder, os.path.dirname(path)) for folder in known):
        path = os.path.dirname(path)
    return os.path.lexists(path) and not any(is_within(folder, path) for folder in known)


def _hidden(session: Session, path: str, rule: Rule) -> str:
    return (
        f"{_short(session, path)} is hidden by {_named(rule)}: commands cannot change or move it, "
        f"and see it empty or as committed. {_how_to_lift(rule)}"
    )


def _named(rule: Rule) -> str:
    return f"{rule.text} ({rule.source})"


def _how_to_lift(rule: Rule) -> str:
    if rule.shipped:
        return "To permit it, list that rule in `drop` under [permissions]."
    return "To permit it, remove that rule."


def _short(session: Session, path: str) -> str:
    return path.removeprefix(session.layout.workspace + "/")
