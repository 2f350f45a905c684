"""Model clients, the loop, the terminal and extensions. Works through the Executor alone."""
