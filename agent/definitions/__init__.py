"""Subagents, skills and commands as files: their formats, and where they are found."""
