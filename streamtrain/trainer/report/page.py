"""A review as one HTML page."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from streamtrain.backtest.report.charts import Chart, chart, importance_chart
from streamtrain.backtest.report.page import page_of
from streamtrain.config.settings import Config
from streamtrain.decisions.rule_counts import finality, rule_table
from streamtrain.learning.quality.incumbent_score import IncumbentComparison
from streamtrain.store.commits.measurements import Quality
from streamtrain.trainer.report.review import Review
from streamtrain.trainer.report.windows import ReviewedMoney, ReviewedWindow

_ROWS_SHOWN = 100
Table = list[list[str]]


def render_report(review: Review, config: Config) -> str:
    return page_of(__package__).render(
        shown_figures(review, config),
        rows_shown=_ROWS_SHOWN,
        windows=_window_table(review.windows[::-1][:_ROWS_SHOWN], config),
        rule_table=rule_table(review.rules, bool(config.decision.costs)),
    )


def shown_figures(review: Review, config: Config) -> dict[str, object]:
    """For period.html, attention.html and figures.html, which the console shows too."""
    windows = review.windows
    return {
        "review": review,
        "config": config,
        "attention": review.attention,
        "provisional": sum(window.restated and not window.final for window in windows),
        "unrestated": sum(not (window.restated or window.final) for window in windows),
        "tiles": _tiles(review.money),
        "overall": _quality_table("", {"all payments": review.quality}, config),
        "segments": [_quality_table(name, own, config) for name, own in review.segments.items()],
        "incumbent": review.incumbent and _incumbent_table(review.incumbent, config),
        "charts": list(_charts(review)),
    }


def _tiles(money: ReviewedMoney) -> dict[str, str]:
    saved = None
    if money.loss is not None and money.loss_flagging_nothing is not None:
        saved = money.loss_flagging_nothing - money.loss
    amounts = {
        "saved, beside flagging nothing": saved,
        "lost, by your costs": money.loss,
        "fraud stopped": money.fraud_stopped,
        "fraud missed": money.fraud_missed,
        "good money declined": money.good_declined,
    }
    return {title: _count(amount) for title, amount in amounts.items() if amount is not None}


def _figures(config: Config) -> dict[str, str]:
    if config.task == "regression":
        return {"rmse": "RMSE"}
    return {"average_precision": "average precision", "auc": "AUC"}


def _quality_table(title: str, parts: dict[str, Quality], config: Config) -> Table:
    figures = _figures(config) | {"calibration": "predicted / actual"}
    if config.decision.is_set:
        figures |= {"flag_rate": "flag rate", "recall": "recall"}
    has_money = bool(config.decision.costs)
    table = [[title, "payments", "frauds", *figures.values(), *["fraud missed"] * has_money]]
    for name, quality in parts.items():
        row = [name, _count(quality.rows), _count(quality.positives)]
        row += (_figure(getattr(quality, figure)) for figure in figures)
        if has_money:
            row.append(_count(quality.money.fraud_missed if quality.money else None))
        table.append(row)
    return table


def _incumbent_table(comparison: IncumbentComparison, config: Config) -> Table:
    top = f"the top {100 * config.monitoring.review_share:g}%"
    table = [["score", "average precision", "AUC", f"recall in {top}", f"fraud amount in {top}"]]
    sides = [("ours", comparison.ours), (str(config.schema.incumbent_score), comparison.incumbent)]
    for name, side in sides:
        shares = (side.average_precision, side.auc, side.review_recall)
        table.append([name, *map(_figure, shares), _count(side.fraud_amount_caught)])
    return table


def _window_table(windows: Sequence[ReviewedWindow], config: Config) -> Table:
    figures = _figures(config) | {"calibration": "predicted / actual"}
    if config.task != "regression":
        figures["auc_drift"] = "AUC drift"
    table = [["window", "scored by version", "payments", "frauds", *figures.values(), "labels"]]
    for window in windows:
        row = [window.start[:16].replace("T", " "), ", ".join(map(str, window.scored_by)) or "-"]
        row += [_count(window.payments), _count(window.frauds)]
        row += (_figure(getattr(window, name)) for name in figures)
        row.append(finality(window.final) if window.restated or window.final else "at maturity")
        table.append(row)
    return table


def _count(number: float | None) -> str:
    return "-" if number is None else f"{number:,.0f}"


def _figure(number: float | None) -> str:
    return "-" if number is None else f"{number:.3f}"


def _charts(review: Review) -> Iterator[Chart]:
    windows = review.windows
    shading = " The labels of the shaded windows are not final." * (not review.final)
    titles = {"loss": "lost", "loss_flagging_nothing": "would be lost with no model"}
    lines = {title: [getattr(w.money, name) for w in windows] for name, title in titles.items()}
    if any(lines["lost"]):
        caption = f"In each window, by your costs.{shading}"
        yield chart("Money", caption, 3, partial(_over_time, windows, lines))
    titles = {"average_precision": "average precision", "auc": "AUC", "rmse": "RMSE"}
    lines = {title: [getattr(w, name) for w in windows] for name, title in titles.items()}
    if lines := {title: values for title, values in lines.items() if any(values)}:
        caption = f"Each window, as it was scored at the time.{shading}"
        yield chart("Quality", caption, 3, partial(_over_time, windows, lines))
    if review.importance:
        caption = f"Each one's share of the gain in version {review.importance_version}."
        yield importance_chart("The features that matter", caption, review.importance)


def _over_time(windows: Sequence[ReviewedWindow], lines: dict[str, list[Any]], axes: Axes) -> None:
    days: Any = [datetime.fromisoformat(window.start) for window in windows]
    for title, values in lines.items():
        axes.plot(days, np.array(values, float), ".-", ms=3, lw=1.2, label=title)
    is_open: Any = [not window.final for window in windows]
    whole_height = axes.get_xaxis_transform()
    axes.fill_between(days, 0, 1, where=is_open, color="#fff3e0", transform=whole_height, zorder=0)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(lines))
