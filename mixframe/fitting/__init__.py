"""From rows to a model: starts, the EM step, and the one fit loop."""
