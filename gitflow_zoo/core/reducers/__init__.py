"""Reducers: the functions that apply events to a run's state, one for each event type."""
