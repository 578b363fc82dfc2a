"""`python -m mmair` is the `mmair` command."""

from mmair.cli import main

main()
