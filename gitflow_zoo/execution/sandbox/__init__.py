"""Isolation of the programs that tasks run, from the engine, the repository and each other."""
