"""The agent. It reaches the workspace through the Executor alone.

Start at `session.py`, which takes a line from `terminal/` and hands it to `commands/` or `loop/`.
`assembly.py` gives the loop its model (`models/`) and its tools (`tools/`, `extensions/`, `web/`,
`memory/`, `mcp/`). `definitions/` reads the files in which users define extensions.
"""
