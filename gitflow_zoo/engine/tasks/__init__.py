"""Evaluating, starting and finishing tasks."""
