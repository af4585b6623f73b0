"""Resolving reviewers' signals and comments against the reviewed commits."""
