"""Gets a sandbox started.

`startup` launches the `helper` and learns what the `machine` permits. The `plan` follows from that
and from the `layout` of host paths to show, `toolchains` among them. `rundir` is the sandbox's
folder on the host, which also holds the user's `settings` as commands see them. `own_code`
keeps what they write from being imported outside.
"""
