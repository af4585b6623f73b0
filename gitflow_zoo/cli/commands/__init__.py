"""The click commands, grouped by purpose."""
