"""Drafts: work kept in an overlay, until it is applied to the workspace or discarded."""
