"""Turns MODEL@BACKEND, or nothing at all, into a model."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from mantlet.agent.models.backends import BUILT_IN, Backend, load_backends
from mantlet.agent.models.client import RemoteModel
from mantlet.agent.models.errors import ModelError
from mantlet.agent.models.secrets import Secrets
from mantlet.agent.models.service import Service
from mantlet.rules.errors import ConfigError

if TYPE_CHECKING:
    from mantlet.policy.policy import Policy


class Targets:
    def __init__(
        self,
        tables: Mapping[str, Mapping[str, Any]],
        environ: Mapping[str, str],
        default: str | None = None,
    ) -> None:
        self.backends = load_backends(tables, environ)
        self._default = default
        self._keys = {
            backend.api_key_env: environ.get(backend.api_key_env, "").strip()
            for backend in (*self.backends.values(), *BUILT_IN)
        }
        self.secrets = Secrets()
        self.secrets.add(self._keys.values(), "[key removed]")
        self._services: dict[str, Service] = {}

    @classmethod
    def of(cls, policy: "Policy") -> Self:
        return cls(policy.settings["backends"], policy.environ, policy.settings["default_target"])

    def status(self, backend: Backend) -> str:
        """Only what is known without asking the service, which may be down."""
        if not backend.api_key_env:
            return "needs no key"
        return "key is set" if self._ready(backend) else f"set {backend.api_key_env}"

    def resolve(self, text: str | None = None) -> RemoteModel:
        service, model = self.locate(text or self._default or "")
        return RemoteModel(service, model or service.backend.model or _first_model(service))

    def locate(self, text: str) -> tuple[Service, str]:
        """The service that `text` names, and the model, which is empty if it names none."""
        model, name = self._split(text)
        if not name and self._default:
            name = self._split(self._default)[1]
        return self._service(name) if name else self._first_service(), model

    def available(self) -> Iterator[tuple[Backend, list[str] | str]]:
        """Each backend with the targets that its service lists, or with why there are none."""
        for name, backend in self.backends.items():
            if not self._ready(backend):
                yield backend, self.status(backend)
                continue
            try:
                yield backend, [f"{model}@{name}" for model in self._service(name).models()]
            except (ConfigError, ModelError) as error:
                yield backend, str(error)

    def _ready(self, backend: Backend) -> bool:
        return not backend.api_key_env or bool(self._keys[backend.api_key_env])

    def _split(self, text: str) -> tuple[str, str]:
        # From the right, since some models have an @ in their name.
        model, at, name = text.strip().rpartition("@")
        if name not in self.backends and name.lower() in self.backends:
            name = name.lower()
        if name in self.backends:
            return model, name
        if at:
            raise ConfigError(
                f"The target {text!r} names no known backend. Write MODEL@BACKEND with one of "
                f"{', '.join(self.backends)}, or add a [backends.NAME] table to your config."
            )
        return name, ""

    def _service(self, name: str) -> Service:
        backend = self.backends[name]
        if not self._ready(backend):
            raise ConfigError(f"The backend {name} needs a key: set {backend.api_key_env}.")
        if name not in self._services:
            key = self._keys[backend.api_key_env]
            self._services[name] = Service(backend, key, self.secrets.redact)
        return self._services[name]

    def _first_service(self) -> Service:
        shipped = {backend.name for backend in BUILT_IN}
        for name, backend in self.backends.items():
            if self._keys[backend.api_key_env] or (name not in shipped and self._ready(backend)):
                return self._service(name)
        ollama = self._service("ollama")
        try:
            ollama.models()
        except ModelError as error:
            variables = ", ".join(filter(None, self._keys))
            raise ConfigError(
                f"No model is set up. Set one of {variables}; or start Ollama (none answers at "
                f"{ollama.shown_url}); or add a [backends.NAME] table to your config."
            ) from error
        return ollama


def _first_model(service: Service) -> str:
    name = service.backend.name
    usable = [model for model in service.models() if "embed" not in model]
    if not usable:
        advice = "Run `ollama pull gemma4`" if service.backend.api == "ollama" else "Load one"
        raise ConfigError(f"{name} lists no chat model. {advice}, or pass --target MODEL@{name}.")
    return usable[0]
