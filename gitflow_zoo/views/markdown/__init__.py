"""Render the Markdown that is posted on a forge."""
