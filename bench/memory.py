"""Searches of the agent's memory, with the query's embedding left out."""

import itertools
import os
import random
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from bench.harness import Row, race, repository
from mantlet.agent.memory.search import Memory
from mantlet.agent.memory.vectors import Index
from mantlet.agent.models.targets import Targets
from mantlet.policy.places import config_home, write_atomic
from mantlet.policy.policy import Policy

SIZE = 384  # as the default local model's vectors
WORDS = [f"w{n}" for n in range(20_000)]
# Zipf's law, less the fifty commonest words of a language, which no search looks for.
WEIGHTS = list(itertools.accumulate(1 / (rank + 50) for rank in range(len(WORDS))))


def rows() -> Iterator[Row]:
    chance, noise = random.Random(1), np.random.default_rng(1)
    config = os.path.join(config_home(), "memory.toml")
    write_atomic(config, b'[memory]\nembedding = "bench"\n')
    policy = Policy.load(repository(0), config=config)

    def text(words: int) -> str:
        return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=words))

    def opened() -> Memory:
        memory = Memory(policy, Targets({}, {}))
        memory.index = Index(memory.store, "bench", lambda t: noise.normal(size=(len(t), SIZE)))
        return memory

    def first_search() -> None:
        with closing((memory := opened()).store):
            memory.search(text(6))

    memory = opened()
    for added, total in (500, 500), (49_500, 50_000):
        memory.store.add(text(30) for _ in range(added))
        memory.index.embed([""])
        sum(memory.index.catch_up())
        searches = {
            "search": lambda: memory.search(text(6)),
            "search for thirty words": lambda: memory.search(text(30)),
            "search for the six commonest words": lambda: memory.search(" ".join(WORDS[:6])),
            "first search of a process": first_search,
            "save": lambda: memory.store.add([text(30)]),
        }
        for name, ms in race(searches, 15).items():
            yield Row(f"Memory of {total:,}: {name}", ms)
    memory.store.close()
