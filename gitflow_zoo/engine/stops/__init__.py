"""Reporting why a sync of a hosted run stopped, where the people of that run look."""
