"""Keeps text from repositories and models from acting on a terminal."""


def visible(text: str, keep: str = "\n\t") -> str:
    """Spell out control, bidirectional and other unprintable characters, except those in `keep`."""
    if text.isprintable():
        return text
    return text.translate(
        {ord(c): ascii(c)[1:-1] for c in set(text) if not c.isprintable() and c not in keep}
    )


def shorten(text: str, limit: int = 120) -> str:
    """`text` as one visible line, cut after `limit` characters."""
    return visible(text if len(text) <= limit else text[:limit] + "...", keep="")
