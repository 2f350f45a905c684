"""The conditions that a deny or ask rule may end with: `<remote>` and `<repository>`."""

import os
import re
from collections.abc import Iterator, Sequence

from mantlet.policy.bash.paths import Paths, locate
from mantlet.policy.bash.values import known_values
from mantlet.policy.places import is_within
from mantlet.rules.bash.arguments import Invocation
from mantlet.rules.bash.pattern import Match
from mantlet.rules.bash.unknown import GAP, Unknown, shape_of

_LOOPBACK = (
    r"(?is)(?:(?:http|ws)s?://)?(?:[\w.%-]+(?::[\w.%-]*)?@)?"
    r"(?:(?:[a-z0-9-]+\.)*localhost|127(?:\.(?:25[0-5]|2[0-4]\d|1?\d?\d)){1,3}|0\.0\.0\.0|\[::1\])"
    r"(?::\d*)?(?:[/?#].*)?"
)


def holds(condition: str, call: Invocation, paths: Paths, folders: Sequence[str]) -> Match:
    return _remote(call) if condition == "<remote>" else _repository(call, paths, folders)


def _remote(call: Invocation) -> Match:
    """Whether a download is anything but plainly to loopback."""
    if list(call.argv[1:]) in (["--version"], ["-V"], ["--help"], ["-h"], ["--help", "all"]):
        return Match.NO
    if any(re.match(r"(?i)(?!no_)\w+_proxy=.", variable) for variable in call.variables):
        return Match.YES
    urls = [value for role, value, _ in call.values if role in ("url", "download")]
    return Match.YES if "remote" in call.tags else max(map(_leaves, urls), default=Match.YES)


def _leaves(url: str) -> Match:
    # An unknown port is taken at its word: the sandbox has no other route in any case.
    values = known_values(url) or [re.sub(r":\0(?=/|$)", ":1", shape_of(url))]
    if all(re.fullmatch(_LOOPBACK, value) for value in values):
        return Match.NO
    unknown_host = re.match(r"(?:\w+://)?[^/]*\0", values[0])
    return Match.MAYBE if unknown_host else Match.YES


def _repository(call: Invocation, paths: Paths, folders: Sequence[str]) -> Match:
    """Whether a command removes `.git`, or everything in the workspace."""
    if "removes" in call.tags:  # find -delete
        operands = [value for role, value, _ in call.values if role == "edit"] or ["."]
    else:
        operands = [value for role, value, _ in call.values if role in ("remove", "move")]
    git = f"{paths.terms.workspace}/.git"
    result = Match.NO
    for operand in operands:
        if isinstance(operand, Unknown) and operand.values is None:
            if _last_name(operand.shape) == ".git":
                return Match.YES
            if "-r" in call.flags and not operand.tame and not operand.shape.strip(GAP + "/."):
                result = Match.MAYBE  # rm -r "$dir"/
        for name in _removed(call, operand, paths, folders):
            for folder in folders:
                target = locate(name, folder, follow=False)[1]
                if (name and is_within(git, target)) or target in (f"{git}/objects", f"{git}/refs"):
                    return Match.YES
    return result


def _removed(call: Invocation, operand: str, paths: Paths, folders: Sequence[str]) -> Iterator[str]:
    """The paths that an operand stands for. `rm -r dir/*` is as good as removing `dir`."""
    for name in (*(known_values(operand) or ()), *(paths.names(operand, folders) or ())):
        if not isinstance(operand, Unknown) or _last_name(name) not in ("*", "**"):
            yield name
        elif call.name == "rm" and "-r" in call.flags:
            yield os.path.dirname(name.rstrip("/")) or "."


def _last_name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
