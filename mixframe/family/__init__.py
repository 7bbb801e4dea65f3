"""The three methods that a family needs, and the capabilities that it may add."""
