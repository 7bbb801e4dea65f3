"""Changes to the objective."""
