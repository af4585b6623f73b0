"""Render a run's state as Markdown, Mermaid, JSON and terminal text. This package performs no I/O."""
