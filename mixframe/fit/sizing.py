"""The search for the number of classes when rows have a design, which the searches that split and merge cannot see."""

import math
from dataclasses import replace

from mixframe.common.types import Rng
from mixframe.data.rows import SAMPLE_SIZE
from mixframe.errors import BREAKDOWNS
from mixframe.fit.cross_validation import has_peaked
from mixframe.fit.em_step import run_em
from mixframe.fit.loop import QUICK_STEPS
from mixframe.fit.problem import Part, Problem
from mixframe.fit.starts.start import best_start
from mixframe.fit.starts.units import design_of, rests_on_few_rows, unit_sample
from mixframe.model.model import Model

LEAST_GAIN = 0.02  # nats an iteration: a candidate that gains less is unlikely to change its rank


def best_size(problem: Problem, rng: Rng) -> Model:
    """A rough fit of the best number, for a problem of one family. Numbers are tried upwards, until two have lost."""
    rows, (part,) = unit_sample(problem.rows, SAMPLE_SIZE, rng), problem.parts
    design, models, criteria = design_of(rows), list[Model](), list[float]()
    for count in range(first := max(part.count, design.n_labels), max(min(part.limit, len(design)), first) + 1):
        try:
            start = best_start(replace(problem, rows=rows, parts=(Part(part.family, count),)), rng)
            score, model = run_em(start, rows, QUICK_STEPS, LEAST_GAIN / rows.total)
        except BREAKDOWNS:
            if models:
                break
            raise
        size = model.complexity + (count - 1) * design.terms.shape[1]
        is_degenerate = models and rests_on_few_rows(model, rows)
        criteria.append(
            -math.inf if is_degenerate else score * rows.total - model.log_prior - problem.complexity * size
        )
        models.append(model)
        if has_peaked(criteria):
            break
    return models[criteria.index(max(criteria))]
