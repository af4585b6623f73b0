"""Compiling a parsed spec into a validated `Workflow`."""
