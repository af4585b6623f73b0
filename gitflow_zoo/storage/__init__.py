"""Persistent state of a run: its ledger, branches, artifacts, queued signals and recovery files."""
