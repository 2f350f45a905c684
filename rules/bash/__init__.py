"""Bash rules."""
