"""Rule syntax and matching, and the shipped data.

rule, syntax     a rule, and how its text is read; `tools` has the names that it may use
paths, hosts     the patterns of Read and Edit rules, and of WebFetch and Network rules
bash/            the patterns of Bash rules, and how programs read their arguments
defaults.toml    the shipped rules; `presets/` has more to choose from
commands/        what is known about each program; `names.toml` has the same for variables
lite             names from `typing`, without the time that its import takes
"""
