"""What `zoo list` and `zoo stats` show of many runs: a compact record of each, and the sums of those records."""
