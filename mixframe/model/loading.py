"""Opens a model file of either kind."""

import os
from typing import TYPE_CHECKING, Any

from mixframe.model import archive
from mixframe.model.container import Folder, read_file
from mixframe.model.model import Model

if TYPE_CHECKING:
    from mixframe.model.chain_model import ChainModel


def load(path: str | os.PathLike[str]) -> "Model | ChainModel":
    """Read a model that `save` wrote."""
    return read_file(path, _built)


def _built(folder: Folder, header: dict[str, Any]) -> "Model | ChainModel":
    if "chain" not in header:
        return Model(**archive.contents(folder, header))
    from mixframe.model import chain_archive, chain_model  # which need SciPy, as mixtures do not

    return chain_model.ChainModel(**chain_archive.contents(folder, header))
