"""Reads bash into a tree. Runs nothing and looks at no file.

    parser   the way in, `read`: drives bashlex's grammar and builds the tree of `nodes`
    lexer    gives it tokens; `heredoc` finds the bodies of here-documents
    scanner  reads one word, and calls the parser again for each `$(...)`
    limits   the errors, and the tally that bounds time and nesting

`ansi`, `arithmetic` and `braces` each know one kind of expansion.
"""
