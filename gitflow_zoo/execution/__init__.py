"""Execution of one attempt of one task: the job, its environment and its processes."""
