"""How events read as plain lines, for every frontend."""

import json

from mantlet.agent.events import Compacted, Decided, Event, Notice
from mantlet.agent.models.types import Retrying, ToolCall, Usage
from mantlet.policy.text import shorten, visible

_SUBJECTS = ("command", "file_path", "pattern", "url", "agent", "name", "query", "path", "text")
# Wide and narrow spaces, and the joiners that Persian, Indic scripts and emoji are spelled with.
_TYPOGRAPHY = "\n\t\xa0\u2002\u2003\u2009\u202f\u3000\u200c\u200d"


def prose(text: str) -> str:
    """A model's answer, made visible. Never use this for what the user is to approve."""
    return visible(text, keep=_TYPOGRAPHY)


def subject(call: ToolCall) -> str:
    """The argument that says most about a call, shortened."""
    try:
        arguments = json.loads(call.arguments)
        return shorten(next((str(arguments[k]) for k in _SUBJECTS if k in arguments), ""))
    except (ValueError, TypeError, RecursionError):
        return shorten(call.arguments)


def tokens(usage: Usage) -> str:
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"


def aside(event: Event, trace: bool) -> str:
    """The line for an event that is neither text nor a call, or nothing."""
    match event:
        case Notice(text):
            return visible(text)
        case Retrying(reason, delay):
            return f"Trying again in {delay:.1f} s: {visible(reason)}"
        case Compacted():
            return "Older turns are now a summary."
        case Decided(decision, permitted) if trace:
            outcome = "permitted" if permitted else "refused"
            return (
                f"{decision.verdict}, {outcome}: {shorten(f'{decision.tool} {decision.subject}')} "
                f"[{shorten(decision.rule or 'no rule')}; {shorten(decision.source)}]"
            )
    return ""
