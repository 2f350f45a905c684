"""Benchmarks. Each module with a `rows` function adds lines to the table."""
