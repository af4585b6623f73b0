"""What only GitHub has: its addresses and tokens, Apps, teams, workflows and settings."""
