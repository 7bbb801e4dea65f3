"""From rows to a model: the EM step, the objective and the one fit loop."""
