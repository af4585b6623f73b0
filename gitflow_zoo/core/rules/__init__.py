"""Rules: the functions that read a run's state and return events or effects, without performing I/O."""
