"""Colour for reports. `click.echo` takes it out again unless the output is a terminal."""

import os

import click

_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}


def coloured(verdict: str, text: str = "") -> str:
    text = text or str(verdict)
    return text if os.environ.get("NO_COLOR") else click.style(text, _COLOURS[verdict], bold=True)


def faint(text: str) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, dim=True)
