"""Results, corrections and approvals that carry across runs."""
