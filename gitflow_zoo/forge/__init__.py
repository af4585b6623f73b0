"""Forges, where users review a run: their actions are read as signals, and gates are published for review."""
