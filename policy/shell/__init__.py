"""Reads bash. Runs nothing and looks at no file."""
