"""Cosine search over one model's vectors, which stay in memory between searches."""

from collections.abc import Iterator

import numpy as np

from mantlet.agent.memory.embedders import Embed, Vectors
from mantlet.agent.memory.store import MemoryFault, Store

BATCH = 32
EMBEDDED_CHARS = 2000  # small models refuse more than about 512 tokens


class Index:
    def __init__(self, store: Store, name: str, embed: Embed) -> None:
        self._store = store
        self._name = name
        self._embed = embed
        self._ids: list[int] = []
        self._matrix: Vectors = np.empty((0, 0), np.float32)

    def embed(self, texts: list[str]) -> Vectors:
        """Vectors of length 1, so that a dot product is a cosine."""
        clean = [text[:EMBEDDED_CHARS].encode(errors="replace").decode() for text in texts]
        vectors = np.asarray(self._embed(clean), np.float32)
        if not (vectors.size and np.isfinite(vectors).all()):
            raise MemoryFault(f"{self._name} gave vectors that are empty or not numbers.")
        # A server may load another model under the same name. Its size usually gives it away.
        if vectors.shape[1] != self._matrix.shape[1]:
            self._ids, self._matrix = [], np.empty((0, vectors.shape[1]), np.float32)
        unit: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return unit

    @property
    def model(self) -> str:
        """The name that the vectors are stored under, once `embed` has shown their size."""
        return f"{self._name}/{self._matrix.shape[1]}"

    def catch_up(self) -> Iterator[int]:
        """Embed what has no vector yet, yielding the size of each batch as it is stored."""
        while batch := self._store.lacking(model := self.model, BATCH):
            vectors = self.embed([entry.text for entry in batch])
            if self.model != model:
                raise MemoryFault(f"{self._name} gives vectors of changing size.")
            rows = zip(batch, vectors, strict=True)
            self._store.add_vectors(model, ((entry.id, row.tobytes()) for entry, row in rows))
            yield len(batch)

    def nearest(self, query: Vectors, limit: int) -> list[int]:
        self._load()
        if not self._ids:
            return []
        scores = self._matrix[: len(self._ids)] @ query
        best = np.argpartition(-scores, min(limit, len(scores) - 1))[:limit]
        return [self._ids[i] for i in sorted(best, key=lambda i: -scores[i]) if scores[i] > 0]

    def _load(self) -> None:
        while rows := self._store.vectors(self.model, self._ids[-1] if self._ids else 0, 4096):
            used, size = len(self._ids), self._matrix.shape[1]
            if used + len(rows) > len(self._matrix):
                # Room to spare costs nothing until it is written, and saves a copy at each save.
                larger = np.empty((4 * (used + len(rows)), size), np.float32)
                larger[:used] = self._matrix[:used]
                self._matrix = larger
            ids, blobs = zip(*rows, strict=True)
            new = np.frombuffer(b"".join(blobs), np.float32)
            self._matrix[used : used + len(rows)] = new.reshape(len(rows), size)
            self._ids += ids
