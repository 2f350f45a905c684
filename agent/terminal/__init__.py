"""The frontends: the REPL, and the plain and JSON output of a single run."""
