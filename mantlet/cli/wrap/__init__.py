"""`mantlet wrap`: runs a whole agent inside the sandbox."""
