"""The built-in slash commands. Each takes the session, its text and the turn's cancel event,
and returns text to show, or the end of a turn that it ran."""
