"""Opens a model file of any kind."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from mixframe.common.deferred import Deferred
from mixframe.family.conditioning import Conditioning
from mixframe.model import archive
from mixframe.model.container import Folder, decode_schema, read_file
from mixframe.model.model import Model
from mixframe.model.records import decode_records
from mixframe.model.study_model import StudyModel, StudyRecord, checked

if TYPE_CHECKING:
    from mixframe.model.chain_model import ChainModel


def load(path: str | os.PathLike[str]) -> "Model | StudyModel | ChainModel":
    """Read a model that `save` wrote."""
    return read_file(path, _built)


def _built(folder: Folder, header: dict[str, Any]) -> "Model | StudyModel | ChainModel":
    if "study" in header:
        own = decode_records(header["study"], StudyRecord, decode_schema(header["modelled"]), folder, "study")
        inner = Model(**archive.contents(folder, header), membership=own.membership)
        return _tried(checked(StudyModel(inner, own.layout, own.weights, Deferred(own.covariance), own.is_robust)))
    if "chain" not in header:
        return Model(**archive.contents(folder, header))
    from mixframe.model import chain_archive, chain_model  # which need SciPy, as mixtures do not

    return chain_model.ChainModel(**chain_archive.contents(folder, header))


@np.errstate(all="ignore")
def _tried(model: StudyModel) -> StudyModel:
    """A study's families name the columns that they are given, and only a row shows whether those are there."""
    row, block = np.ones((1, model.inner.encoded.d)), model.inner.blocks[0]
    if model.layout.censoring or model.is_regression:
        model.inner.encoded.logpdf(row)
    if respond := Conditioning(block.family).respond:
        respond(block.params, row, np.zeros(1, np.intp), np.random.default_rng(0))
    return model
