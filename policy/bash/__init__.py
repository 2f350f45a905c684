"""Judges a bash script, part by part.

    judge       the way in, and the deny and ask rules for a command; `conditions` has `<remote>`
    walk, flow  go through the tree in order, and follow where the shell may be
    values      what each word may expand to
    command     one command: whether it is read-only, and which allow rules cover it
    wrapping    the commands and scripts that it runs
    embedded    the files and commands inside an argument, such as a sed program
    builtins    what bash's own commands assign and evaluate
    paths       the files that arguments name; `redirects` does the same for redirects
    listings    which commands print only names or numbers, so that `wc $(ls)` can be read-only

Words used throughout:

    guard    a deny or ask rule
    cover    the allow rules of a command, which also stand for what it names or wraps
    grant    the narrowest allow rule that would let a part through
    opaque   bash will run text that exists only at run time: never read-only, never covered
    tame     an unknown value that is no option, and as a path stays below the current folder
    steers   a variable can make a later program run other code
"""
