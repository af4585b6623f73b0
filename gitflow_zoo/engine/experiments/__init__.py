"""Forks and fixtures."""
