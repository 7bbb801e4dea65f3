"""All that a plugin or an experiment script may import. The built-in plugins use nothing else."""

import mixframe
from mixframe._ext import VARIANT, kernels
from mixframe.contracts.family import CompiledEM, CompiledObjective, Family, Kernel, Laws, Sweep
from mixframe.contracts.hookspecs import hookimpl
from mixframe.contracts.integrator import Integrator, Nodes, Target
from mixframe.contracts.optimizer import Optimizer, State
from mixframe.contracts.parameters import Cholesky, Fixed, Positive, Real, Simplex
from mixframe.contracts.plugin import Plugin
from mixframe.contracts.problem import Part, Problem
from mixframe.contracts.registry import choose, register, registered, resolve
from mixframe.contracts.regularizer import Regularizer, Situation, Slope
from mixframe.data.arguments import check_choice, check_count, check_number, is_auto, split
from mixframe.data.columns import Columns
from mixframe.data.logs import log_sum_exp
from mixframe.data.rows import Rows, row_cost
from mixframe.data.sampling import filled, spread_indices
from mixframe.data.types import Array, Labels, Mask, Params, Rng
from mixframe.data.workers import parallel_map, seeded_map, thread_count, threads
from mixframe.fitting.criterion import criterion, has_exact_steps, likelihood, perturbed, training_rows
from mixframe.fitting.em_step import em_map, em_step, has_m_step, responsibilities, run_em
from mixframe.fitting.loop import Fit, Refusal, Step, climb, fit, improve
from mixframe.fitting.normalise import roughly_normalised
from mixframe.fitting.objective import ModelNodes, Objective, draw_nodes
from mixframe.fitting.start import best_start, block_from_shares
from mixframe.fitting.warping import Warped
from mixframe.integration.chains import run_chains
from mixframe.integration.estimate import Integral, integrate, moments
from mixframe.integration.proposal import log_proposal, proposal_nodes
from mixframe.model.block import Block
from mixframe.model.conditional import Conditional
from mixframe.model.model import Model, load
from mixframe.model.nodes import mixture_nodes

__all__ = [
    "Array",
    "Block",
    "Cholesky",
    "Columns",
    "CompiledEM",
    "CompiledObjective",
    "Conditional",
    "Family",
    "Fit",
    "Fixed",
    "Integral",
    "Integrator",
    "Kernel",
    "Labels",
    "Laws",
    "Mask",
    "Model",
    "ModelNodes",
    "Nodes",
    "Objective",
    "Optimizer",
    "Params",
    "Part",
    "Plugin",
    "Positive",
    "Problem",
    "Real",
    "Refusal",
    "Regularizer",
    "Rng",
    "Rows",
    "Simplex",
    "Situation",
    "Slope",
    "State",
    "Step",
    "Sweep",
    "Target",
    "Warped",
    "best_start",
    "block_from_shares",
    "check_choice",
    "check_count",
    "check_number",
    "choose",
    "climb",
    "criterion",
    "draw_nodes",
    "em_map",
    "em_step",
    "filled",
    "fit",
    "has_exact_steps",
    "has_m_step",
    "hookimpl",
    "improve",
    "info",
    "integrate",
    "is_auto",
    "kernels",
    "likelihood",
    "load",
    "log_proposal",
    "log_sum_exp",
    "mixture_nodes",
    "moments",
    "parallel_map",
    "perturbed",
    "proposal_nodes",
    "register",
    "registered",
    "resolve",
    "responsibilities",
    "roughly_normalised",
    "row_cost",
    "run_chains",
    "run_em",
    "seeded_map",
    "split",
    "spread_indices",
    "thread_count",
    "threads",
    "training_rows",
]


def info() -> dict[str, str | int]:
    """The version, the CPU variant of the kernels, and the number of threads."""
    return {"version": mixframe.__version__, "cpu": VARIANT, "threads": thread_count()}
