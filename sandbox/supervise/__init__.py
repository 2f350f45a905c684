"""Answers, from the executor's process, what a running sandbox waits for.

That is each program it starts and each connection to the proxy. Without namespaces it is also the
system calls that Landlock cannot judge, which the `*_broker` modules carry out on its behalf.
`limits` watches the number of processes and their memory.
"""
