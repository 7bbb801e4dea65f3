"""Ways to integrate over a component."""
