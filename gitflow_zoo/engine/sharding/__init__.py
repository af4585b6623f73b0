"""Distributing tasks over the jobs of an Actions matrix."""
