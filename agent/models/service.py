"""One backend's HTTP endpoint: its key, its connections, its errors and their retries."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from mantlet import __version__
from mantlet.agent.models.backends import Backend, address, bypasses_proxy
from mantlet.agent.models.encoder import encode
from mantlet.agent.models.errors import ModelError, Transient, failure
from mantlet.agent.models.types import Json, Retrying
from mantlet.agent.models.wire import wire_of
from mantlet.agent.waiting import iterate
from mantlet.rules.errors import ConfigError

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")
CONNECT_SECONDS = 10
FIRST_DELAY = 0.5
LONGEST_BACKOFF = 30
LONGEST_WAIT = 300  # asked to wait longer, we tell the user instead
LARGEST_REPLY = 256 << 20


class Service:
    def __init__(self, backend: Backend, key: str, redact: Callable[[str], str]) -> None:
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{backend.api_key_env} holds characters that no key has.")
        self.backend = backend
        self.redact = redact
        self.wire = wire_of(backend, address(backend))
        self._key = key
        url = urlsplit(self.wire.base_url)
        self.shown_url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"

    @cached_property
    def _client(self) -> "httpx2.AsyncClient":
        import ssl

        import httpx2

        return httpx2.AsyncClient(
            headers={"user-agent": f"mantlet/{__version__}", **self.wire.headers(self._key)},
            # A redirect would carry the key and the conversation to a host that nobody chose.
            follow_redirects=False,
            # Loading certificates takes longer than a local request. An empty store trusts nobody.
            verify=self.shown_url.startswith("https:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=not bypasses_proxy(self.shown_url),
            limits=httpx2.Limits(keepalive_expiry=60),
        )

    @asynccontextmanager
    async def request(
        self, url: str, body: bytes | None, seconds: float | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The body of a successful response, in chunks. `seconds` is the longest silence."""
        import httpx2

        seconds = seconds or self.backend.timeout_ms / 1000
        try:
            async with self._client.stream(
                "GET" if body is None else "POST",
                url,
                content=body,
                headers={} if body is None else {"content-type": "application/json"},
                timeout=httpx2.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS)),
            ) as response:
                if not response.is_success:
                    raise await self._refusal(response)
                yield _capped(response)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            # A server on this machine that is not running will not start by itself.
            local = bypasses_proxy(self.shown_url)
            kind = ModelError if local or "CERTIFICATE" in str(error) else Transient
            raise kind(
                f"cannot connect to {self.shown_url} ({str(error) or 'timed out'})"
            ) from error
        except httpx2.TimeoutException as error:
            raise Transient(f"no answer for {seconds:g} s (timeout_ms)") from error
        except (httpx2.HTTPError, OSError) as error:
            raise Transient(f"the connection broke ({error!r})") from error
        except (httpx2.InvalidURL, ImportError) as error:
            raise ModelError(f"the URL or the proxy is unusable ({error})") from error

    async def _refusal(self, response: "httpx2.Response") -> ModelError:
        status = response.status_code
        body = b"".join([chunk async for chunk in _capped(response)]).decode(errors="replace")
        error = failure(self.redact(body), status, response.headers)
        if status in (401, 403):
            key = self.backend.api_key_env or f"api_key_env in [backends.{self.backend.name}]"
            return type(error)(f"{error} (check {key})")
        if status == 404 or response.is_redirect:
            return type(error)(f"{error} (check the model's name, and base_url: {self.shown_url})")
        return error

    async def retrying(
        self, attempt: Callable[[], AsyncIterator[T]]
    ) -> AsyncIterator[T | Retrying]:
        import asyncio
        import random

        for count in range(1, self.backend.max_retries + 2):
            try:
                async for item in attempt():
                    yield item
                return
            except Transient as error:
                if count > self.backend.max_retries:
                    tries = f" (tried {count} times)" if count > 1 else ""
                    raise ModelError(f"{error}{tries}") from error
                backoff = min(FIRST_DELAY * 2 ** (count - 1), LONGEST_BACKOFF)
                delay = backoff * random.uniform(0.75, 1) if error.delay is None else error.delay
                if delay > LONGEST_WAIT:
                    raise ModelError(f"{error} (try again in {delay:.0f} s)") from error
                yield Retrying(self.redact(str(error)), delay, count)
                await asyncio.sleep(delay)

    @contextmanager
    def speaking_as(self, name: str) -> Iterator[None]:
        """The one way out for errors, which names their source and takes keys out of them."""
        try:
            yield
        except ModelError as error:
            raise type(error)(self.redact(f"{name}: {error}")) from None
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise ModelError(
                self.redact(
                    f"{name}: the answer is not in the {self.backend.api} format "
                    f"({type(error).__name__}: {str(error)[:200]}). Check api and base_url."
                )
            ) from None

    async def _json(self, url: str, body: bytes | None, seconds: float) -> AsyncIterator[Json]:
        async with self.request(url, body, seconds) as chunks:
            yield json.loads(b"".join([chunk async for chunk in chunks]))

    def models(self) -> list[str]:
        with self.speaking_as(self.backend.name):
            (listing,) = iterate(self._json(self.wire.models_url(), None, CONNECT_SECONDS))
            return self.wire.model_names(listing)

    def embed(self, model: str, texts: list[str]) -> list[list[float]]:
        url = self.wire.embeddings_url()
        if url is None:
            raise ConfigError(f"{self.backend.name} has no OpenAI-compatible embeddings.")
        body = encode({"model": model, "input": [self.redact(text) for text in texts]})
        with self.speaking_as(f"{model}@{self.backend.name}"):
            *_, answer = iterate(self.retrying(lambda: self._json(url, body, 60)))
            assert not isinstance(answer, Retrying)
            vectors = {row["index"]: row["embedding"] for row in answer["data"]}
            if len({len(vector) for vector in vectors.values()}) > 1:
                raise ValueError("vectors of different sizes")
            return [[float(x) for x in vectors[index]] for index in range(len(texts))]


async def _capped(response: "httpx2.Response") -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > LARGEST_REPLY:
            raise ModelError(f"the reply is larger than {LARGEST_REPLY >> 20} MB")
        yield chunk
