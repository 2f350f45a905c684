"""Slash commands. slash.py lists the built-in ones, and the other modules carry them out."""
