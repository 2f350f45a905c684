"""Reads shell, resolves paths, loads config and decides. Runs nothing."""
