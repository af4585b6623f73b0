"""Entry points that run without a user: triggers, the Actions job and the Git hook."""
