"""Matches Bash rules against one command, whose words the shell has already told apart.

knowledge  loads what the data says of each program
arguments  uses that to read a command as its program would: an `Invocation`
pattern    matches one rule against it
index      finds the few rules that are worth trying
unknown    a word whose value exists only at run time
"""
