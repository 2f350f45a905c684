"""The List, Glob and Grep tools."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from mantlet.rules.rule import Rule, Verdict
from mantlet.sandbox.files.beneath import inside
from mantlet.sandbox.files.content import HEAD, require_text
from mantlet.sandbox.files.patterns import Pattern, parse
from mantlet.sandbox.files.request import Request
from mantlet.sandbox.files.spread import MAX_RESULTS
from mantlet.sandbox.files.tools import FileTools
from mantlet.sandbox.files.walk import Walk

MAX_PATTERN = 10_000  # characters
MAX_CHOICES = 1000  # what a glob's braces may expand to


def listing(tools: FileTools, path: str, recursive: bool) -> list[str]:
    with Request(tools, "List", path) as request:
        request.permit(request.decide(is_folder := request.is_folder()))
        if not is_folder:
            os.lstat(request.path, dir_fd=request.root)
            return [request.path]
        with _timed(request) as deadline:
            walk = Walk(request, deadline, ignoring=recursive)
            found = walk.run(walk.everything, _patterns("**" if recursive else "*"), set())
        return _capped(sorted(found))


def glob(tools: FileTools, pattern: str, path: str) -> list[str]:
    # A start that leads elsewhere is judged as a path, and so refused if it leaves the workspace.
    parts = pattern.split("/")
    if pattern.startswith(("/", "~/")) or ".." in parts:
        plain = next((n for n, part in enumerate(parts) if set(part) & set("*?{")), len(parts) - 1)
        start = "/".join(parts[:plain]) + "/"
        path = start if start.startswith("~/") else os.path.join(path, start if plain else ".")
        pattern = "/".join(parts[plain:])
    with Request(tools, "Glob", path) as request:
        request.permit(request.decide(request.is_folder()))
        with _timed(request) as deadline:
            walk = Walk(request, deadline)
            visit = walk.folders if pattern.endswith("/") else walk.files
            return _capped(sorted(walk.run(visit, _patterns(pattern), set())))


def grep(tools: FileTools, regex: str, path: str, only: str | None) -> list[str]:
    from mantlet.sandbox.files.lines import Matcher

    with Request(tools, "Grep", path) as request:
        request.permit(request.decide(is_folder := request.is_folder()))
        with _timed(request) as deadline:
            matcher = Matcher(_short(regex), deadline)
            if is_folder:
                walk = Walk(request, deadline, _approved(request))
                found = walk.run(matcher.in_files, *_filter(only or "*", request), ahead=200)
            else:
                with request.open() as file:
                    require_text(file.read(HEAD))
                    found = matcher.in_file(file.fd, request.path)
        found.sort(key=lambda match: match[: match.index("\0")])
        return _capped([match.replace("\0", ":", 1) for match in found])


def _approved(request: Request) -> list[Rule]:
    """A yes to a folder answers the ask rules on that folder, and no others below it."""
    rules = request.policy.path_rules("Read", request.link, request.target, True)
    return [rule for rule in rules if rule.verdict is Verdict.ASK]


def _filter(text: str, request: Request) -> tuple[set[Pattern], set[Pattern]]:
    """Grep's glob. As in ripgrep, a bare name matches at any depth, and `!` leaves matches out."""
    negated = text.startswith("!") and not text.startswith("!(")
    text = text[negated:] + "**" * text.endswith("/")
    patterns = _patterns(text, anywhere=True)
    # It may also spell out the folder that is searched, from the workspace or from the root.
    whole = os.path.normpath(os.path.join(request.policy.workspace, text))
    if "/" in text and (rest := inside(request.link, whole)):
        patterns = patterns | _patterns(rest)
    return (_patterns("**"), patterns) if negated else (patterns, set())


@lru_cache(maxsize=64)
def _patterns(text: str, anywhere: bool = False) -> set[Pattern]:
    choices = [_short(text)]
    if "{" in text:
        import bracex

        try:
            choices = bracex.expand(text, keep_escapes=True, limit=MAX_CHOICES)
        except (bracex.ExpansionLimitException, RecursionError) as error:
            raise ValueError(f"The braces expand to over {MAX_CHOICES:,} patterns") from error
    patterns = set()
    for choice in choices:
        parts = [part for part in choice.split("/") if part not in ("", ".")]
        if not parts or ".." in parts:
            raise ValueError("The pattern must name something below the folder, such as **/*.py")
        start = "**/" if anywhere and "/" not in choice else ""
        patterns.add(parse(start + "/".join(parts), shell=True))
    return patterns


def _short(pattern: str) -> str:
    if len(pattern) > MAX_PATTERN:
        raise ValueError(f"The pattern is longer than {MAX_PATTERN:,} characters")
    return pattern


@contextmanager
def _timed(request: Request) -> Iterator[float]:
    seconds = request.policy.settings["bash"]["timeout_ms"] / 1000
    try:
        yield time.monotonic() + seconds
    except TimeoutError as error:
        raise request.failure(
            f"The search timed out after {seconds:g} s. Simplify the pattern, narrow the path, "
            "or raise timeout_ms under [bash]"
        ) from error
    except (MemoryError, RecursionError) as error:
        raise request.failure("The pattern is too complex. Simplify it") from error


def _capped(results: list[str]) -> list[str]:
    if len(results) > MAX_RESULTS:
        results[MAX_RESULTS:] = [
            f"mantlet: truncated at {MAX_RESULTS:,} results. Narrow the pattern or the path."
        ]
    return results
