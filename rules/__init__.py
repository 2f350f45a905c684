"""Rule syntax and matching, and the shipped data: defaults, presets, knowledge of commands."""
