"""The loop, and what it runs on: a history, its file, a worker thread and the user's answers."""
