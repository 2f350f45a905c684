"""WebFetch."""
