"""Learning from one batch after another."""
