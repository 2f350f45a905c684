"""Runs one command.

A `call` gets one of the `workers`. Its output is kept (`capture`), passed on (`stream`, through
`relay`) or left to the caller (`process`). Afterwards `hints` and `strays` add their notes.
"""
