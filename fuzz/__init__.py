"""Fuzz targets, one invariant each. Run `python -m fuzz TARGET SECONDS`."""
