"""The data structures of a run's state."""
