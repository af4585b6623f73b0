"""`python -m gitflow_zoo`."""

from gitflow_zoo.cli import program

program()
