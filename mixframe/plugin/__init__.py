"""What the four kinds of plugin have in common, and how they are found by name."""
