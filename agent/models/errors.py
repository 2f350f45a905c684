"""Failures of a model request, read from the error bodies of all services. None holds a key."""

import json
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from mantlet.rules.errors import MantletError

# These are searched for in the whole body: gateways wrap a vendor's error in shapes of their own.
OVERFLOW = (
    r"context_length_exceeded|too_many_tokens|prompt is too long|exceed_context_size"
    r"|exceeds the maximum number of tokens|maximum context length|request_too_large"
    r"|exceed\w* (the |max\w* |available |model's )*context"
)
STALE = r"bound to a different conversation|invalid_encrypted_content|(thinking|thought).signature"
STALE += r"|signature.{1,8}thinking"
NO_CREDIT = r"insufficient_quota|enforced_spend_limit_reached"
PERMANENT = r"invalid_(request|prompt|api_key)|authentication_error|permission_error|_policy"
LONGEST_MESSAGE = 1000


class ModelError(MantletError):
    """The backend gave no complete reply."""


class ContextOverflow(ModelError):
    """The conversation does not fit the model's context."""


class StaleReplay(ModelError):
    """The backend no longer accepts its own signatures or encrypted reasoning."""


class Transient(ModelError):
    """A failure that may pass. `delay` is how many seconds the service asked us to wait."""

    def __init__(self, message: str, delay: float | None = None) -> None:
        super().__init__(message)
        self.delay = delay


def failure(body: str, status: int = 0, headers: Mapping[str, str] | None = None) -> ModelError:
    """The error for an HTTP response, or, with no status, for one inside a stream."""
    headers = headers or {}
    message, code = _read(body)
    message = f"HTTP {status}: {message}".rstrip(": ") if status else message
    status = status or code

    def says(pattern: str) -> bool:
        return re.search(pattern, body, re.IGNORECASE) is not None

    if status == 413 or (status != 429 and says(OVERFLOW)):
        return ContextOverflow(message)
    if status == 400 and says(STALE):
        return StaleReplay(message)
    passing = status in (408, 409, 429) or status >= 500 if status else not says(PERMANENT)
    asked = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing)
    if asked and not says(NO_CREDIT):
        return Transient(message, _delay(body, status, headers))
    return ModelError(message)


def _read(body: str) -> tuple[str, int]:
    """The message in `body`, and the HTTP status that it gives itself, or 0."""
    try:
        error = json.loads(body)
    except (ValueError, RecursionError):
        error = body
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    code = 0
    if isinstance(error, dict):
        code = error["code"] if error.get("code") in range(400, 600) else 0
        error = error.get("message") or error.get("detail") or body
    return " ".join(str(error).split())[:LONGEST_MESSAGE], code


def _delay(body: str, status: int, headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    readers: list[Callable[[], float]] = [
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        lambda: float(re.findall(r'"retryDelay":\s*"([\d.]+)s"', body)[0]),
    ]
    if status == 429:
        readers.append(lambda: _until(float(headers["x-ratelimit-reset-requests"])))
    for read in readers:
        with suppress(LookupError, ValueError):
            return max(0.0, read())
    return None


def _until(moment: float) -> float:
    """Seconds until Venice's reset time. Other services put a duration under the same name."""
    left = (moment / 1000 if moment > 1e11 else moment) - time.time()
    if left <= 0:
        raise ValueError(moment)
    return left
