"""Ways to improve a model."""
