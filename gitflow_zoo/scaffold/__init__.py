"""Repository setup: generating workflows, installing git hooks and checking the configuration."""
