"""Judges a bash script, part by part."""
