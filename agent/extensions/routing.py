"""Chooses a subagent's model. No route is built in, so code goes only where the user sends it."""

import re

_SIGNS = {
    "planning": r"plan(s|ner|ning)?|architect\w*|design\w*",
    "exploration": r"scout\w*|explor\w*|search\w*|finds?|finder|research\w*",
    "testing": r"test\w*|qa",
    "documentation": r"docs?|document\w*|readme",
    "fast": r"fast|quick\w*",
    "coding": r"cod(e|er|ing)|patch\w*|implement\w*|refactor\w*|edit\w*|fix\w*",
}


def route_of(name: str, description: str) -> str:
    """The first telling word decides, and the name comes first."""
    for word in re.findall(r"[a-z]+", f"{name} {description}".lower()):
        for route, signs in _SIGNS.items():
            if re.fullmatch(signs, word):
                return route
    return "default"
