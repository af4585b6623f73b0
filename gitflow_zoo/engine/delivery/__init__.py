"""Delivery of a completed run: its result branch, its state, its review and its merge."""
