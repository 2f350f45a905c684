"""`mantlet hook`: judges the tool calls of Claude Code, Codex and Gemini CLI, the "hosts".

command    the click command, needed only for options and to install
respond    reads one event and prints the answer in the host's format; any failure blocks
calls      turns the host's tool call into calls that a policy can judge
judge      what the policy says of each, given that no sandbox stands behind it
settings   adds the hook to the host's settings file, which `json_text` edits in place
"""
