"""Gitea as a forge: its address, its dialect of the hosted API, its webhooks and its settings."""
