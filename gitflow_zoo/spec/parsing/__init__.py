"""Decoding YAML and JSON, and checking each key's type."""
