"""Git plumbing: objects, trees, refs and the remote."""
