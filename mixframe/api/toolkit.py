"""The parts of the fit loop, of integration and of the registry, for optimizers and experiment scripts."""

from mixframe.common.arguments import is_auto
from mixframe.common.checks import column_label
from mixframe.data.sampling import embedded, filled, spread_indices
from mixframe.distributions.weights import weight_prior
from mixframe.errors import BREAKDOWNS
from mixframe.family.conditioning import Conditioning, Roles
from mixframe.family.factors import Factor, Factored, independent, joined_laws, side_by_side, summary_at
from mixframe.family.learning import Derivatives, MStep, Priors, Structure
from mixframe.family.queries import Queries, Values
from mixframe.fit.completion import completed
from mixframe.fit.criterion import criterion, likelihood, mixture_nodes
from mixframe.fit.em_step import em_step, responsibilities, run_em
from mixframe.fit.loop import Fit, Refusal, Step, climb, fit, improve
from mixframe.fit.m_step import has_m_step
from mixframe.fit.normalise import roughly_normalised
from mixframe.fit.objective import ModelNodes, Objective, draw_nodes
from mixframe.fit.problem import PARAMETER_COST, TRIAL_TOL, Part
from mixframe.fit.recipe import Warped
from mixframe.fit.starts.shares import block_from_shares
from mixframe.fit.starts.start import best_start
from mixframe.fit.training_rows import has_exact_steps, perturbed, training_rows
from mixframe.integration.chains import run_chains
from mixframe.integration.estimate import Integral, integrate, moments
from mixframe.integration.lattice import LatticeLaws
from mixframe.integration.proposal import log_proposal, proposal_nodes
from mixframe.model.conditional import Conditional
from mixframe.model.loading import load
from mixframe.model.profile import Profile
from mixframe.plugin.base import Option, Plugin
from mixframe.plugin.registry import choose, register, registered, resolve
from mixframe.schema.schema import OPEN, Column, Indicator, Schema
from mixframe.type_inference.ties import SHARED

__all__ = [
    "BREAKDOWNS", "OPEN", "PARAMETER_COST", "SHARED", "TRIAL_TOL", "Column", "Conditional", "Conditioning",
    "Derivatives", "Factor", "Factored", "Fit", "Indicator", "Integral", "LatticeLaws", "MStep", "ModelNodes",
    "Objective", "Option", "Part", "Plugin", "Priors", "Profile", "Queries", "Refusal", "Roles", "Schema", "Step",
    "Structure", "Values", "Warped", "best_start", "block_from_shares", "choose", "climb", "column_label", "completed",
    "criterion", "draw_nodes", "em_step", "embedded", "filled", "fit", "has_exact_steps", "has_m_step", "improve",
    "independent", "integrate", "is_auto", "joined_laws", "likelihood", "load", "log_proposal", "mixture_nodes",
    "moments", "perturbed", "proposal_nodes", "register", "registered", "resolve", "responsibilities",
    "roughly_normalised", "run_chains", "run_em", "side_by_side", "spread_indices", "summary_at", "training_rows",
    "weight_prior",
]  # fmt: skip
