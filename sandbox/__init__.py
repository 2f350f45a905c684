"""The Executor: kernel confinement, processes, file tools, network, drafts and the audit log.

Start at `executor`. Each call passes the `gate`, which asks and writes the `audit` log, and is then
carried out in a `session`: one warm sandbox, which `shared` starts again if it is lost.

start/       works out the plan of a sandbox, and launches the helpers
inside/      those helpers, which apply the plan and live in the sandbox
calls/       runs one command, and carries its input and output
supervise/   answers what a running sandbox waits for, and watches its limits
protect/     keeps secrets hidden and protected paths unchanged
network/     the proxy
files/       the file tools
drafts/      changes that wait in an overlay
"""
