"""What the agent remembers of a workspace, searched by words and by meaning."""
