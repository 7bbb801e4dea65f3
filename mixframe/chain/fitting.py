"""Fits a chain: held-out rows choose the order, each column's model takes a thread, and draws calibrate them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mixframe.chain.calendar import STARTS, Calendar
from mixframe.chain.calibration import calibrated, drawn_rows
from mixframe.chain.chain import Chain
from mixframe.chain.inputs import Known
from mixframe.chain.link import Link, fit_link
from mixframe.chain.ordering import preferences, ruled_order
from mixframe.chain.relatedness import MOST_INPUTS, coded_table, nearest, spanning_order
from mixframe.chain.trees import LEAF_ROWS, Evidence
from mixframe.common.progress import Progress
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import in_order, parallel_map
from mixframe.rules.plan import Plan, natural_ranges
from mixframe.rules.rule import Rule
from mixframe.schema.schema import Schema

TRIAL_ROWS = 1500  # on which a larger table's orders are tried
LARGE = 10_000  # rows, past which trees on so few say little of the table's, and the trial does without
LEAST_ACCEPTANCE = 0.05  # a rule that fewer draws keep, together with the others, is given up


def fit_chain(
    schema: Schema, X: Array, rules: tuple[Rule, ...], evidence: Evidence, rng: Rng, progress: Progress
) -> Chain:
    """It keeps all the rules that it can."""
    plan, d = Plan(rules), len(schema)
    after, exact = preferences(rules, plan), set(plan.sources)
    calendar = Calendar.of(schema, np.ascontiguousarray(X.T), plan)
    known, information = coded_table(calendar.schema, calendar.cells, evidence.w)
    columns = np.arange(len(calendar.schema))
    parts = {j: each.inputs for j, each in enumerate(calendar.hidden, d) if each.part not in STARTS}
    starts = [j for j in columns[d:].tolist() if j not in parts]
    ranges = natural_ranges(calendar.schema, calendar.cells)
    blank = Chain(calendar.schema, columns, tuple(known.codings), (), tuple(calendar.hidden), rules, ranges)

    def arranged(order: Labels) -> Labels:
        """Dates go first, since a column learns from a calendar more easily than a date does from a column."""
        dates = {*starts, *calendar.bases, *(each.j for each in calendar.hidden)}
        needs = {j: plan.inputs(j) for j in plan.sources} | parts
        return ruled_order(sorted(order.tolist(), key=lambda j: j not in dates), needs, after, exact | {*parts})

    def fitter(order: Labels, known: Known, evidence: Evidence) -> Callable[[int], Link | None]:
        def fit(position: int) -> Link | None:
            j = int(order[position])
            inputs = np.array([i for i in order[:position] if i not in starts or i in plan.inputs(j)], np.intp)
            if j in parts:
                return None
            return fit_link(j, plan.sources.get(j), j in exact, nearest(information, j, inputs), known, evidence)

        return fit

    def chain(order: Labels, links: list[Link | None]) -> Chain:
        return replace(blank, order=order, links=tuple(links[i] for i in np.argsort(order)))

    # People often list causes before effects, and parts before what is computed from them.
    positions, orders = range(len(columns)), [arranged(spanning_order(information)), arranged(columns)]
    order, fit = orders[0], fitter(orders[0], known, evidence)
    if evidence.held.sum() >= 2 * LEAF_ROWS and d <= MOST_INPUTS and (orders[0] != orders[-1]).any():
        rows = np.arange(known.n) if known.n <= 2 * TRIAL_ROWS else _trial_rows(evidence, rng)
        own = evidence.take(rows) if known.n <= LARGE else evidence.take(rows)._replace(deadline=-np.inf)
        trials = [parallel_map(fitter(each, known.take(rows), own), positions) for each in orders]
        first, second = (chain(*each).logpdf(X[evidence.held]) for each in zip(orders, trials, strict=True))
        best = int(_is_clear_gain(second - first, evidence.w[evidence.held]))
        order = orders[best]
        fit = trials[best].__getitem__ if len(rows) == known.n else fitter(order, known, evidence)

    drawn, links = blank.known(np.zeros((len(columns), drawn_rows(known.n)))), list[Link | None]()

    def take(link: Link | None) -> None:
        j = int(order[len(links)])
        if link and not link.source:
            model, drawn.cells[j] = calibrated(link.model, known, j, evidence.w, drawn, rng)
            link = replace(link, model=model)
        links.append(link)
        own = chain(order, links + [None] * (len(order) - len(links)))
        if (limits := own.limits(j, drawn.cells)) or not link or link.source:
            drawn.cells[j] = own.drawn_column(j, drawn, rng.random((2, drawn.n)), limits)
        progress.advance(j < d)

    in_order(fit, positions, take)
    return _with_acceptance(chain(order, links), drawn.cells, rng)


def _with_acceptance(chain: Chain, drawn: Array, rng: Rng) -> Chain:
    while (faults := chain.faults(drawn)).any(axis=0).mean() > 1 - LEAST_ACCEPTANCE and faults[:-1].any():
        worst = chain.rules[faults[:-1].sum(axis=1).argmax()]
        chain = replace(chain, rules=tuple(rule for rule in chain.rules if rule is not worst))
        chain.continued(drawn, 0, rng)
    return replace(chain, acceptance=max(1 - float(faults.any(axis=0).mean()), 1 / drawn.shape[1]))


def _trial_rows(evidence: Evidence, rng: Rng) -> Labels:
    counts = (~evidence.held, TRIAL_ROWS), (evidence.held, TRIAL_ROWS // 5)
    return np.concatenate([rng.permutation(np.flatnonzero(rows))[:count] for rows, count in counts])


def _is_clear_gain(gains: Array, w: Array) -> bool:
    """Whether the mean is over its standard error. A row that one model cannot have counts for no more than others."""
    gains = gains.clip(*np.quantile(gains, [0.02, 0.98]))
    return bool(w @ gains > np.linalg.norm(w * (gains - np.average(gains, weights=w))))
