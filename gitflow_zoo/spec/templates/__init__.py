"""Jinja templates and expressions, with resource limits."""
