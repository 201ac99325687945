"""`python -m jaxtn` runs the command line."""

from jaxtn.cli.app import main

main()
