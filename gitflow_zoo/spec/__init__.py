"""Compilation of YAML specs into typed, immutable workflows; template evaluation; artifact validation."""
