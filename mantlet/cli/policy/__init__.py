"""`mantlet policy`: reports on a policy, none of which decides anything.

`group` lists the commands, which have a module each (`examples` is `test`, `importer` is `import`).
They share `output`, and `bash_rules` and `overlaps`, which answer questions about rules.
"""
