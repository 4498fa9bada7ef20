"""`python -m kernelgate`."""

from .cli.main import main

main()
