"""Tries a rule on the payments of recent days, without applying it."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.decisions.contract import Ruling
from streamtrain.decisions.flagging import threshold_of
from streamtrain.decisions.rule_counts import RuleResult, count_rule
from streamtrain.decisions.rulebook import Rulebook
from streamtrain.decisions.scoring import Scored
from streamtrain.features.columns import Columns
from streamtrain.investigation.outcomes import PaymentOutcomes
from streamtrain.investigation.timeline import ShownEvent, amount_of
from streamtrain.investigation.view import StoreView, at_once
from streamtrain.labels.join import distinct_rows
from streamtrain.labels.rules import LabelRules
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.kept_rows import have_kept
from streamtrain.records.tables import event_times
from streamtrain.records.times import EARLIEST, iso
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.commits.controls import Controls, RuleSet
from streamtrain.store.commits.rules import Rule
from streamtrain.store.workers import Workers

MOST_PAYMENTS = 100_000
_EXAMPLES = 10


@dataclass(frozen=True)
class RuleTrial:
    result: RuleResult
    tried: int
    payments: int
    """About how many the span has. With more than `tried`, those are spread over it."""
    start: int
    end: int
    examples: list[ShownEvent]
    """The latest matches."""
    error: str | None
    """The cause of the first."""
    unkept: list[str]
    """The fields that it reads, and that none of these rows was landed with."""


def try_rule(view: StoreView, rule: Rule, span: int) -> RuleTrial | None:
    """None if no payment of that span is kept."""
    config, state, cache = view.config, view.state, ArtifactCache(view.store)
    row_schema = cache.row_schema(view.schema, state)
    rows, payments = _recent_rows(
        view, Workers(view.store, view.workers.window_size, row_schema), span
    )
    if not rows:
        return None
    outcomes = PaymentOutcomes.of(view, rows)
    unkept = [name for name in _fields_read(rule, view) if not have_kept(rows, name).any()]
    rows = Columns.of(view.store, state, view.catalog, config, row_schema)(rows)

    # The live version has learned from these rows, so it scores only those with no score of then.
    scores, model = outcomes.scores.copy(), cache.model(state.live)
    if model and (is_unscored := np.isnan(scores)).any():
        scores[is_unscored] = model.score_rows(rows.filter(is_unscored))
    thresholds = np.full(len(rows), threshold_of(config.decision, model), np.float32)
    alone = Controls(rule_sets=(RuleSet(EARLIEST, (rule,)),), bars=state.controls.bars)
    rulebook = Rulebook(alone, view.schema, state.secret)
    rulings = rulebook.rulings(rows, scores, thresholds, config.decision) or ()
    versions = np.zeros(len(rows), np.int64)
    scored = Scored(rows, versions, scores, thresholds, config.decision, alone.bars, rulings)

    labels = LabelRules.of(config).presumed(outcomes.labels, outcomes.went_through)
    counts = count_rule(rule, scored.with_outcomes(), labels, config.decision)
    matches = [at for at, ruling in enumerate(rulings) if _has(ruling, "matched")]
    failed = (ruling.outcomes[0].cause for ruling in rulings if _has(ruling, "error"))
    times = event_times(rows)
    return RuleTrial(
        result=RuleResult.of(rule, counts, final=False),
        tried=len(rows),
        payments=max(payments, len(rows)),
        start=int(times[0]),
        end=int(times[-1]),
        examples=[_example(rows, outcomes, at) for at in reversed(matches[-_EXAMPLES:])],
        error=next(failed, None),
        unkept=unkept,
    )


def _recent_rows(view: StoreView, workers: Workers, span: int) -> tuple[pa.Table, int]:
    """In order of time, with how many they stand for. Whole files are left out at even steps."""
    oldest = view.clock - span
    files = sorted((f for f in view.catalog.rows if f.latest >= oldest), key=lambda f: -f.latest)
    landed = sum(listed.rows for listed in files)
    step = max(math.ceil(landed / MOST_PAYMENTS), 1)
    rows = pa.concat_tables([workers.no_rows(), *at_once(workers.read, files[::step])])
    rows = view.door.admit(rows.filter(pc.greater_equal(event_times(rows), oldest)))
    return distinct_rows(rows).sort_by("time"), landed if step > 1 else 0


def _fields_read(rule: Rule, view: StoreView) -> list[str]:
    """Those that are landed only for a rule's sake."""
    landed = {*view.schema.fields, *view.schema.kept_fields}
    return [name for name in rule.fields if name not in landed and name.isprintable()]


def _has(ruling: Ruling, kind: str) -> bool:
    return any(outcome.kind == kind for outcome in ruling.outcomes)


def _example(rows: pa.Table, outcomes: PaymentOutcomes, at: int) -> ShownEvent:
    return ShownEvent(
        stream=PAYMENTS,
        time=iso(int(event_times(rows[at : at + 1])[0])),
        id=rows["id"][at].as_py(),
        amount=amount_of(rows["amount"][at].as_py()),
        score=outcomes.score_of(at),
        action=outcomes.action_of(at),
        outcome=outcomes.word_for(at),
    )
