"""`python -m mantlet`."""

from mantlet.cli import main

main()
