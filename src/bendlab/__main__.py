"""The entry point of `python -m bendlab`."""

from bendlab.cli import main

main()
