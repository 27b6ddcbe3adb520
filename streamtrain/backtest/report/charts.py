"""The report's charts, as SVG."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure

from streamtrain.backtest.report.overview import figure_names
from streamtrain.backtest.results import BacktestResult, PolicyResult

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"]
_STYLE = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler('color', {_COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "date.converter": "concise",
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    # Field names stay text: neither outlines nor formulas.
    "svg.fonttype": "none",
    "text.parse_math": False,
}
_MARKS = {
    "warm fit": ("|", "#0072b2"),
    "cold fit": ("o", "#0072b2"),
    "rejected": ("x", "#d55e00"),
    "held": ("s", "#e69f00"),
}
_FEATURES_SHOWN = 15
_LONGEST_NAME = 40
# matplotlib's settings are shared by all threads.
_drawing = threading.Lock()


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: str


def draw_charts(result: BacktestResult) -> Iterator[Chart]:
    policies, first = result.policies, result.policies[0]
    figures = figure_names(result)
    for name in [*list(figures)[:2], "calibration"][: len(figures)]:
        if name in figures:
            caption = "Each window, scored by the version that was live during it."
            draw = partial(_over_time, policies, name)
            yield chart(
                f"{figures[name][0].upper()}{figures[name][1:]} over time", caption, 3, draw
            )
    height = 0.8 + 0.4 * len(policies)
    yield chart(
        "Cost",
        "CPU seconds spent on sampling, fitting and the gate.",
        height,
        partial(_cost, policies),
    )
    yield chart("Decisions", "What became of each window.", height, partial(_decisions, policies))
    if any(window.drift and window.drift.feature_psi for window in first.windows):
        caption = f"PSI against recent traffic, under {first.policy}. Over 0.25 is a clear shift."
        yield chart("Drift", caption, 4, partial(_drift, first))
    if first.importance:
        caption = f"Share of the gain in {first.policy}'s last live version."
        yield importance_chart("Feature importance", caption, first.importance)


def importance_chart(title: str, caption: str, shares: Mapping[str, float]) -> Chart:
    height = 0.8 + 0.22 * min(len(shares), _FEATURES_SHOWN)
    return chart(title, caption, height, partial(_importance, shares))


def chart(title: str, caption: str, height: float, draw: Callable[[Axes], None]) -> Chart:
    text = io.StringIO()
    style = _STYLE | {"svg.hashsalt": title}
    with _drawing, mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser draws the text, and has the glyphs that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((10, height), layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = text.getvalue()
    return Chart(title, caption, svg[svg.index("<svg") :])


def _days(policy: PolicyResult) -> "np.ndarray[tuple[int], np.dtype[np.float64]]":
    starts = [datetime.fromisoformat(window.window_start) for window in policy.windows]
    return np.asarray(date2num(starts))  # type: ignore[no-untyped-call]


def _over_time(policies: Sequence[PolicyResult], name: str, axes: Axes) -> None:
    axes.xaxis_date()
    for place, policy in enumerate(policies):
        values = np.array([getattr(window.quality, name) for window in policy.windows], float)
        axes.plot(_days(policy), values, ".-", ms=3, lw=1.2, label=policy.policy, zorder=9 - place)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(policies))


def _cost(policies: Sequence[PolicyResult], axes: Axes) -> None:
    seconds = [policy.training_cpu_seconds for policy in policies]
    axes.bar_label(axes.barh([p.policy for p in policies], seconds, color=_COLOURS), fmt=" %.1f")
    axes.invert_yaxis()


def _decisions(policies: Sequence[PolicyResult], axes: Axes) -> None:
    axes.xaxis_date()
    points = [
        (f"{window.mode} fit" if window.decision == "promoted" else window.decision, day, row)
        for row, policy in enumerate(policies)
        for window, day in zip(policy.windows, _days(policy), strict=True)
    ]
    for kind, (marker, colour) in _MARKS.items():
        places = np.array([place for found, *place in points if found == kind]).reshape(-1, 2)
        axes.scatter(places[:, 0], places[:, 1], s=24, c=colour, marker=marker, label=kind)
    axes.set_yticks(range(len(policies)), [policy.policy for policy in policies])
    axes.set_ylim(len(policies) - 0.5, -0.5)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.1)


def _drift(policy: PolicyResult, axes: Axes) -> None:
    drifts = [window.drift for window in policy.windows]
    by_name = {
        name: np.array([drift and drift.feature_psi.get(name) for drift in drifts], float)
        for name in next(drift for drift in drifts if drift and drift.feature_psi).feature_psi
    }
    names = sorted(by_name, key=lambda name: -np.nanmax(by_name[name]))[:_FEATURES_SHOWN]
    score = np.array([drift and drift.score_psi for drift in drifts], float)
    cells = np.array([score, *map(by_name.get, names)])
    axes.xaxis_date()
    axes.grid(visible=False)
    rows = np.arange(len(cells))
    mesh = axes.pcolormesh(
        _days(policy), rows, cells, cmap="YlOrRd", vmin=0, vmax=0.5, rasterized=True
    )
    axes.set_yticks(rows, ["(the score)", *map(_shortened, names)])
    axes.invert_yaxis()
    axes.figure.colorbar(mesh, extend="max")


def _importance(shares: Mapping[str, float], axes: Axes) -> None:
    names = list(shares)[:_FEATURES_SHOWN]
    axes.barh(range(len(names)), [shares[name] for name in names])
    axes.set_yticks(range(len(names)), map(_shortened, names))
    axes.invert_yaxis()


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"
