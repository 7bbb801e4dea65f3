"""The fitted density: its blocks, what it answers, and its file."""
