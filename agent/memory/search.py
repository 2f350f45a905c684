"""A workspace's memory, with both searches merged by reciprocal rank fusion."""

import os
import threading
import time
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from mantlet.agent.memory.store import Entry, Store
from mantlet.agent.models.targets import Targets
from mantlet.policy.places import workspace_state
from mantlet.policy.policy import Policy
from mantlet.rules.errors import MantletError

if TYPE_CHECKING:
    from mantlet.agent.memory.vectors import Index

DAMPING = 60  # the usual constant of rank fusion: it keeps one first place from deciding alone
DEPTH = 50  # how many results each search offers
CATCH_UP_SECONDS = 5


class Found(NamedTuple):
    entries: list[Entry]
    warning: str  # why search by meaning was missing or incomplete


def fuse(*rankings: tuple[float, list[int]]) -> list[int]:
    scores: defaultdict[int, float] = defaultdict(float)
    for weight, ids in rankings:
        for rank, one in enumerate(ids, 1):
            scores[one] += weight / (DAMPING + rank)
    return sorted(scores, key=lambda one: -scores[one])


class Memory:
    def __init__(self, policy: Policy, targets: Targets) -> None:
        self.store = Store(os.path.join(workspace_state(policy.workspace), "memory.sqlite"))
        self.settings = policy.settings["memory"]
        self._targets = targets
        self._lock = threading.Lock()

    @cached_property
    def index(self) -> "Index":
        from mantlet.agent.memory.embedders import embedder
        from mantlet.agent.memory.vectors import Index

        name = self.settings["embedding"]
        return Index(self.store, name, embedder(name, self._targets))

    def search(self, query: str, limit: int = 8) -> Found:
        depth = max(DEPTH, limit)
        vector_weight, text_weight = self.settings["vector_weight"], self.settings["text_weight"]
        by_meaning: list[int] = []
        warning = ""
        if self.settings["embedding"] and vector_weight and query.strip():
            by_meaning, warning = self._by_meaning(query, depth)
        by_words = self.store.by_words(query, depth) if text_weight or not by_meaning else []
        ids = fuse((vector_weight, by_meaning), (text_weight, by_words))
        return Found(self.store.get(ids)[:limit], warning)

    def _by_meaning(self, query: str, depth: int) -> tuple[list[int], str]:
        try:
            with self._lock:
                (vector,) = self.index.embed([query])
                deadline = time.monotonic() + CATCH_UP_SECONDS
                late = any(time.monotonic() > deadline for _ in self.index.catch_up())
                ids = self.index.nearest(vector, depth)
        except MantletError as error:
            return [], f"Searched by words alone. {error}"
        return ids, "Some memories have no vector yet: run `mantlet memory reindex`." * late
