"""Building a run's gate, main and result branches, and reading people's commits on them."""
