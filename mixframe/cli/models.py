"""Saved models, of which a synthetic copy's answers fewer questions than a mixture does."""

import mixframe as mf


def mixture(model: "mf.Model | mf.ChainModel", question: str) -> "mf.Model":
    """The model, if it can answer a command or an option that only mixtures do."""
    if isinstance(model, mf.ChainModel):
        raise ValueError(
            f"a synthetic copy's model only draws rows and gives their log-density; for {question}, "
            "make a model with `mixframe fit`"
        )
    return model
