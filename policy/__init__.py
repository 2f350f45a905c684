"""Loads config, reads shell, resolves paths and decides. Runs nothing.

    policy     `Policy`, the way in: start reading at `Policy.decide`
    config/    finds and merges the layers of config, and keeps trust
    rulebook   finds the rules that match, and settles a verdict from them and the mode (`modes`)
    shell/     parses a script into a tree
    bash/      judges that tree: each command, and each path that it names
    calls      judges a call of any other tool
    narrowing  keeps a subagent or skill to its list of tools
    decision   the answer, and the parts that it is made from
    wording    the sentence that explains it; this changes no verdict

`places`, `cache`, `libc` and `text` are small tools that the layers above use too.
"""
