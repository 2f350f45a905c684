"""Turns texts into vectors, with a backend's model or a local one."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mantlet.agent.memory.store import MemoryFault
from mantlet.agent.models.targets import Targets
from mantlet.rules.errors import ConfigError

Vectors = NDArray[np.float32]
Embed = Callable[[list[str]], Vectors | Sequence[Sequence[float]]]

DEFAULT_LOCAL = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # the length that the default model was made for


def embedder(setting: str, targets: Targets) -> Embed:
    kind, _, source = setting.partition(":")
    if kind == "local" and "@" not in source:
        return LocalModel(source or DEFAULT_LOCAL)
    # Memories go only to a service that the user has named for them.
    if not setting.rpartition("@")[0]:
        raise ConfigError(
            f"embedding under [memory] is {setting!r}. Write local, local:FOLDER or MODEL@BACKEND."
        )
    service, model = targets.locate(setting)
    return lambda texts: service.embed(model, texts)


class LocalModel:
    """A sentence-transformers model in ONNX form, from a folder or from the Hugging Face hub."""

    def __init__(self, source: str) -> None:
        try:
            from onnxruntime import InferenceSession
            from tokenizers import Tokenizer, Truncation

            tokenizer = Tokenizer.from_file(_find(source, "tokenizer.json"))
            tokenizer.truncation, tokenizer.padding = Truncation(max_length=MOST_TOKENS), None
            self._tokenizer = tokenizer.compile()
            model = _find(source, "onnx/model.onnx")
            self._session = InferenceSession(model, providers=["CPUExecutionProvider"])
        except ImportError as error:
            raise ConfigError("The local model needs: pip install 'mantlet[embeddings]'") from error
        except Exception as error:  # These libraries share no narrower class.
            raise MemoryFault(f"Cannot load the embedding model {source}: {error}") from error

    def __call__(self, texts: list[str]) -> Vectors:
        return np.stack([self._one(text) for text in texts])

    def _one(self, text: str) -> Any:
        """On a CPU, a batch gains less than its padding costs."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        inputs = {wanted.name: known[wanted.name] for wanted in self._session.get_inputs()}
        return self._session.run(None, inputs)[0][0].mean(axis=0)


def _find(source: str, name: str) -> str:
    # Never a relative path: the current folder is the repository's.
    if os.path.isabs(folder := os.path.expanduser(source)):
        return os.path.join(folder, name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(source, name)
    return cached if isinstance(cached, str) else str(hf_hub_download(source, name))
