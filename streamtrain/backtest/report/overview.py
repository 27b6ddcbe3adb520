"""The policies side by side, for the terminal and the report alike."""

from collections.abc import Iterator

from streamtrain.backtest.results import BacktestResult
from streamtrain.decisions.rule_counts import rule_table

_FIGURES = {
    "average_precision": "average precision",
    "auc": "AUC",
    "rmse": "RMSE",
    "log_loss": "log loss",
    "calibration": "calibration (predicted / actual)",
    "flag_rate": "share blocked",
    "review_rate": "share sent to review",
    "recall": "share of frauds stopped",
    "review_precision": "precision in the top {budget}",
    "review_recall": "recall in the top {budget}",
}

_MONEY = {
    "loss": "money lost",
    "loss_at_best_threshold": "  at the best fixed threshold",
    "loss_flagging_nothing": "  if nothing were blocked",
    "fraud_stopped": "fraud amount stopped",
    "fraud_missed": "fraud amount missed",
    "good_declined": "good amount declined",
}
_ONLY_FRAUDS = (
    "The labelled rows are all frauds, so nothing can be ranked: if a record with no label is a "
    "good one, set window.unlabelled to negative."
)


def figure_names(result: BacktestResult) -> dict[str, str]:
    """The figures that this task has, the headline one first."""
    return {
        name: title.format(budget=_budget(result))
        for name, title in _FIGURES.items()
        if any(getattr(policy.quality, name) is not None for policy in result.policies)
    }


def _budget(result: BacktestResult) -> str:
    return f"{100 * result.review_share:g}%"


def overview(result: BacktestResult) -> list[list[str]]:
    """A column for each policy, under a row of their names."""
    policies = result.policies
    rows = [["policy", *(policy.policy for policy in policies)]]
    for name, title in figure_names(result).items():
        values = (getattr(policy.quality, name) for policy in policies)
        rows.append([title, *("-" if value is None else f"{value:.4f}" for value in values)])
    for name, title in _MONEY.items() if any(p.quality.money for p in policies) else ():
        sums = (getattr(p.quality.money, name, None) for p in policies)
        rows.append([title, *("-" if money is None else f"{money:,.0f}" for money in sums)])
    amounts = [(p.quality.fraud_amount_caught, p.quality.fraud_amount) for p in policies]
    if all(total for _, total in amounts):
        title = f"fraud amount in the top {_budget(result)}"
        rows.append([title, *(f"{c:,.0f} of {t:,.0f}" for c, t in amounts)])
    return [
        *rows,
        ["training CPU seconds", *(f"{policy.training_cpu_seconds:.1f}" for policy in policies)],
        ["trees in the largest model", *(f"{policy.max_trees:,}" for policy in policies)],
        ["versions trained", *(f"{policy.versions:,}" for policy in policies)],
        [
            "rejected by the gate",
            *(f"{policy.decisions.get('rejected', 0):,}" for policy in policies),
        ],
        ["windows held for their labels", *(f"{policy.held_windows:,}" for policy in policies)],
    ]


def segment_tables(result: BacktestResult) -> Iterator[list[list[str]]]:
    """For each field, a row for each of its commonest values."""
    figures = {
        n: t
        for n, t in figure_names(result).items()
        if n in ("average_precision", "rmse", "flag_rate")
    }
    columns = [(policy, name) for name in figures for policy in result.policies]
    for field, values in result.policies[0].segments.items():
        titles = (figures[n] + f", {p.policy}" * (len(result.policies) > 1) for p, n in columns)
        table = [[field, "rows", *titles]]
        for value, quality in values.items():
            found = (getattr(p.segments.get(field, {}).get(value), n, None) for p, n in columns)
            table.append(
                [value, f"{quality.rows:,}", *("-" if x is None else f"{x:.4f}" for x in found)]
            )
        yield table


def rule_tables(result: BacktestResult) -> list[list[list[str]]]:
    return [rule_table(result.rules, result.has_costs)] if result.rules else []


def notes(result: BacktestResult) -> list[str]:
    first = result.policies[0]
    found = [
        f"The metrics are of the {first.quality.rows:,} rows, out of {result.rows:,}, that have "
        f"both a score and a label. There were {len(first.windows):,} windows, "
        f"and the engine was {result.engine}."
    ]
    if not first.quality.rows and result.has_only_frauds:
        found.append(_ONLY_FRAUDS)
    elif not first.quality.rows:
        found.append(
            "No version went live in time: give a longer file with both classes, "
            "or lower window.size, window.warmup or window.label_delay."
        )
    elif result.task == "binary" and first.quality.positives in (0, first.quality.rows):
        found.append(
            "No scored row is a fraud, so nothing can be ranked: give a file with more of them."
            if not first.quality.positives
            else _ONLY_FRAUDS
        )
    if (held := first.decisions.get("held", 0)) > len(first.windows) / 4:
        found.append(
            f"The label check held {held:,} windows for a rate of fraud far from the usual, "
            "and nobody releases them in a backtest: if the labels are right, "
            "set gate.label_check to false."
        )
    if result.models:
        until = result.trained_until
        later = f" All those rows are from after {until}." if until else ""
        found.append(
            f"{', '.join(result.models)}: measured on the same rows, and never updated.{later}"
        )
    if (beside := result.incumbent) and beside.frauds:
        found.append(
            f"On the {beside.rows:,} rows that have schema.incumbent_score, its average precision "
            f"is {beside.incumbent.average_precision:.4f}, and {first.policy}'s is "
            f"{beside.ours.average_precision:.4f}."
        )
    if not result.has_label_times:
        found.append(
            "Nothing says when labels became known, so each is taken to have come within "
            f"window.label_delay, {result.label_delay}. If yours take longer, raise that."
        )
    if (share := first.quality.known_share) and (known := first.quality.positives):
        found.append(
            "The latest rows' labels have not all had time to come: about "
            f"{known / share - known:,.0f} frauds are yet to be reported, beside the {known:,} "
            "that are known. The metrics allow for them."
        )
    found += result.labels.lines() if result.labels else ()
    if result.surges:
        largest = max(result.surges, key=lambda surge: surge.payments)
        found.append(
            f"Surges of suspect payments: {len(result.surges):,}. In the largest, {largest}."
        )
    if first.late_labels or first.expired_labels:
        found.append(
            f"{first.late_labels:,} late labels were learned, "
            f"and {first.expired_labels:,} were not, as they came after window.label_horizon."
        )
    if (reports := result.fraud_reports) and reports.after_label_delay:
        found.append(f"{reports.advice}.")
    if result.engine != "local":
        found.append("Training CPU leaves out the work of Spark's processes.")
    if result.rejected:
        found += [f"{result.rejected:,} rows were rejected:", *result.rejections]
    return found
