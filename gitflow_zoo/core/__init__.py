"""Events, state, reducers and rules. This package performs no I/O and never reads the clock."""
