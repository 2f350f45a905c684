"""Keeps the `secrets` and `protected` guarantees while the workspace changes.

`survey` knows the notable names, `targets` says which of them to hide or guard, and `guard` has
them covered by mounts. `holdings` records which are the user's. What no mount can cover, `sweep`
undoes after the command.
"""
