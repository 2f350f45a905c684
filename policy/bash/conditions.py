"""The conditions that a deny or ask rule may end with: `<remote>` and `<repository>`."""

import os
import re
from collections.abc import Sequence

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
    urls = [value for role, value, _ in call.values if role == "url"]
    return Match.YES if "remote" in call.tags else max(map(_leaves, urls), default=Match.YES)


def _leaves(url: str) -> Match:
    # An unknown port is taken at its word: the sandbox has no other route in any case.
    values = known_values(url) or [re.sub(r":\0(?=/|$)", ":1", shape_of(url))]
    if all(re.fullmatch(_LOOPBACK, value) for value in values):
        return Match.NO
    return Match.MAYBE if re.match(r"(?:\w+://)?[^/]*\0", values[0]) else Match.YES


def _repository(call: Invocation, paths: Paths, folders: Sequence[str]) -> Match:
    """Whether a command removes `.git`, or everything in the workspace."""
    workspace = paths.terms.workspace
    roles = ("edit",) if "removes" in call.tags else ("remove", "move")
    operands = [value for role, value, _ in call.values if role in roles]
    result = Match.NO
    for operand in operands or (["."] if "removes" in call.tags else []):
        values = known_values(operand)
        if isinstance(operand, Unknown) and values is None:
            last = operand.shape.rstrip("/").rpartition("/")[2]
            if last == ".git":
                return Match.YES
            if "-r" in call.flags and not operand.tame and not operand.shape.strip(GAP + "/."):
                result = Match.MAYBE
        names = [*(values or ()), *(paths.names(operand, folders) or ())]
        for name in names:
            if isinstance(operand, Unknown) and name.rstrip("/").rpartition("/")[2] in ("*", "**"):
                name = os.path.dirname(name.rstrip("/")) or "."
                if call.name != "rm" or "-r" not in call.flags:
                    continue
            for folder in folders:
                target = locate(name, folder, follow=False)[1]
                if name and is_within(f"{workspace}/.git", target):
                    return Match.YES
                if target in (f"{workspace}/.git/objects", f"{workspace}/.git/refs"):
                    return Match.YES
    return result
