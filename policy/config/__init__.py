"""Turns files, variables and options into rules and settings.

`sources` finds the layers, and `merge` adds them up. On the way:

    files        reads a file that the repository may have made into anything
    environment  makes layers of MANTLET_* variables and `.env`
    trust        says which of its files count in full; `hook_code` finds the scripts of hooks
    stored       keeps trust and saved rules outside the workspace
    layer        one layer, cached by its content

Only a layer that is not in the cache needs the slow ones: `toml_file` parses it, `validation`
checks it against `schema`, and `building` reads its rules.
"""
