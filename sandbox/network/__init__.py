"""The host's side of the sandbox's only way out: the proxy, and the ports lent and published."""
