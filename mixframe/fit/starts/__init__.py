"""Starting models."""
