"""Presets: the coding CLIs that zoo knows how to start, and whose JSON output it reads."""
