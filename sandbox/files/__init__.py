"""File tools. They run in the host process, beneath a descriptor of the workspace."""
