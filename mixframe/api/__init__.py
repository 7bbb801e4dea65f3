"""What most plugins need. `api.toolkit` has the parts of the fit loop, and `api.fast` what fast paths need.

The built-in plugins use nothing but those three. Every name of the other two can be reached from here as well.
"""

from typing import Any

from mixframe.api import fast, toolkit
from mixframe.common.arguments import check_choice, check_count, check_number
from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Labels, Mask, Params, Rng
from mixframe.data.columns import Columns
from mixframe.data.rows import Rows
from mixframe.distributions.block import Block
from mixframe.errors import Breakdown
from mixframe.family.contract import Family
from mixframe.family.parameters import Angles, Cholesky, Fixed, Positive, Real, Simplex
from mixframe.family.queries import Laws
from mixframe.fit.optimizer import Optimizer, State
from mixframe.fit.problem import Problem, Regularizer, Situation, Slope
from mixframe.integration.contract import Integrator, Nodes, Target
from mixframe.model.model import Model
from mixframe.plugin.hookspecs import hookimpl

__all__ = [
    "Angles", "Array", "Block", "Breakdown", "Cholesky", "Columns", "Family", "Fixed", "Integrator", "Labels", "Laws",
    "Mask", "Model", "Nodes", "Optimizer", "Params", "Positive", "Problem", "Real", "Regularizer", "Rng", "Rows",
    "Simplex", "Situation", "Slope", "State", "Target", "check_choice", "check_count", "check_number", "hookimpl",
    "log_sum_exp",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module in (toolkit, fast):
        if name in module.__all__:
            return getattr(module, name)
    raise AttributeError(f"module 'mixframe.api' has no attribute {name!r}")
