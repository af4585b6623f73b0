"""The directories in which tasks run."""
