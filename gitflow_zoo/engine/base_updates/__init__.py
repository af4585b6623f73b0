"""Moving a run to a new base, with its accepted work, drafts and edits."""
