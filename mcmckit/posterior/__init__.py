"""The result of sampling: its summaries, its health, and its file."""
