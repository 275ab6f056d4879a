"""Run the command line as ``python -m fairfront``."""

from fairfront.cli import main

main()
