"""What the viewer sees: a table that grows by a row for each window, then a summary."""

import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from rich.console import Console
from rich.text import Text

from streamtrain.config.settings import Config
from streamtrain.decisions.surges import NamedSurge
from streamtrain.demo.folder import CONFIG, REPORT
from streamtrain.demo.traffic import TrafficClient
from streamtrain.store.commits.entries import WindowCommitted

_HEADING = "Hour   Live model's AUC     Drift  Never updated      Fit          Serving"
_BAR_WIDTH = 10
_GOOD_AUC, _POOR_AUC = 0.9, 0.75
_LAST_WINDOWS = 5


@dataclass(frozen=True)
class HourResult:
    hour: int
    commit: WindowCommitted
    frozen_auc: float | None
    """The AUC of version 1, had it never been replaced."""
    served_version: int


@dataclass(frozen=True)
class Burst:
    scores: list[float]
    declines: float
    """The declared aggregate at its terminal, as its last payment saw it."""


@dataclass(frozen=True)
class StoppedSurge:
    surge: NamedSurge
    seconds: float
    answer: dict[str, object]
    """To the next payment of its key, so many seconds after that was blocked."""


class Display:
    def __init__(self, change_at: int) -> None:
        self._change_at = change_at
        self._results: list[HourResult] = []
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._print = self._console.print

    @contextmanager
    def busy(self, first_step: str) -> Iterator[Callable[[str], None]]:
        """Yields a way to change the line that says what is going on."""
        if self._console.is_terminal:
            with self._console.status(first_step) as status:
                yield status.update
        else:
            print(first_step, file=sys.stderr)
            yield lambda step: None if self._results else print(step, file=sys.stderr)

    def introduce(self, config: Config, per_window: int) -> None:
        serving, metrics = config.serving, config.metrics
        self._print(f"Streaming {per_window:,} simulated card payments an hour, about 1% fraud.")
        self._print("The issuers' answers and the late fraud reports have topics of their own.")
        self._print("Each hour is scored by the model that was live, and learned from an hour")
        self._print("after it ends. Each terminal's activity is seconds old.\n")
        self._print(f"  Kafka    {config.require_kafka().bootstrap_servers}")
        self._print(f"  Server   http://{serving.host}:{serving.port}/predict")
        self._print(f"  Metrics  http://{metrics.host}:{metrics.port}/metrics\n")
        self._print(_HEADING, style="bold")

    def show(self, result: HourResult) -> None:
        self._results.append(result)
        if result.hour == self._change_at:
            self._print(
                "       The thieves switch from stolen cards to card testing.", style="bold"
            )
        quality, version = result.commit.quality, result.commit.version
        drift = "" if quality.auc_drift is None else f"{quality.auc_drift:+.3f}"
        fit = f"{version.fit.mode} {version.fit.seconds:4.1f} s" if version else "warming up"
        fit = "held" if result.commit.held else fit
        serving = f"v{result.served_version}" if result.served_version else "-"
        serving += ", gate said no" if version and version.objection else ""
        row = (f"{result.hour:02}:00  ", self._gauge(quality.auc), f"  {drift:>7}  ")
        self._print(Text.assemble(*row, self._gauge(result.frozen_auc), f"  {fit:<13}{serving}"))

    def summarise(
        self,
        traffic: TrafficClient,
        at_terminals: dict[str, float],
        burst: Burst,
        stopped: StoppedSurge,
        seconds: float,
    ) -> None:
        fits = [result.commit.version.fit for result in self._results if result.commit.version]
        warm = [fit.seconds for fit in fits if fit.mode == "warm"]
        aucs = [result.commit.quality.auc for result in self._results]
        before = _mean(aucs[: self._change_at])
        lowest = min(auc for auc in aucs[self._change_at :] if auc is not None)
        frozen = _mean([result.frozen_auc for result in self._results[-_LAST_WINDOWS:]])
        (compromised, there), (clean, elsewhere) = at_terminals.items()
        scores = burst.scores
        self._print(f"\nSummary ({seconds:.0f} s)", style="bold")
        self._print(
            f"  AUC was {before:.3f}, fell to {lowest:.3f} when the fraud changed, and was "
            f"{_mean(aucs[-_LAST_WINDOWS:]):.3f} over\n"
            f"  the last {_LAST_WINDOWS} hours. The never-updated model had {frozen:.3f}.\n"
            f"  Terminal {compromised} is compromised, and its reports show it: a payment for "
            f"groceries\n  scores {there:.1%} there, and {elsewhere:.1%} at {clean}.\n"
            f"  A burst of {len(scores)} cards was then tested at one terminal. With no label yet, "
            f"{sum(score >= 0.5 for score in scores)} scored\n  over 50% and would be stopped. "
            f"The first scored {scores[0]:.1%}, and the last {scores[-1]:.1%},\n"
            f"  by when a declared aggregate had counted {burst.declines:.0f} declines there.\n"
            f"  A surge was found: one {stopped.surge.entity}, with payments such as "
            f"{stopped.surge.examples[0]}. Its key was blocked,\n"
            f"  and {stopped.seconds:.1f} s later its next payment got the action "
            f"{stopped.answer['action']}, by {stopped.answer['decided_by']}.\n"
            f"  {len(fits)} versions were trained on {fits[0].engine}, {len(warm)} of them "
            f"warm, in a median of {median(warm):.1f} s.\n"
            f"  {traffic.answered:,} requests were answered across {len(traffic.versions) - 1} "
            f"changes of version, and {traffic.failed} failed."
        )

    def suggest(self, folder: Path, config: Config) -> None:
        program = _program()
        kafka_port = config.require_kafka().bootstrap_servers.rpartition(":")[2]
        url = f"{config.serving.host}:{config.serving.port}/predict"
        self._print(f"  A backtest of the same payments is in {folder / REPORT}")
        self._print("\nTry next", style="bold")
        self._print(
            f"  C={shlex.quote(str(folder / CONFIG))}\n"
            f'  {program} history -c "$C"\n'
            f'  {program} export -c "$C" --out model.ubj\n'
            f'  {program} serve -c "$C"    # then, in another terminal:\n'
            f"""  curl {url} -d '{{"amount": 3, "merchant": "games", "device_days": 1}}'\n"""
            f"For your own data, start with `{program} init FILE` and then `backtest`."
        )
        broker = f"--dir {shlex.quote(str(folder / 'kafka'))} --port {kafka_port}"
        self._print(
            "\nSee the surge, the review queue and any payment in the console", style="bold"
        )
        self._print(
            f"  {program} broker {broker} &    # only verdicts need it\n"
            f"  {program} console -c {shlex.quote(str(folder / CONFIG))}\n"
            f"  Then open http://{config.console.host}:{config.console.port}"
        )

    def _gauge(self, auc: float | None) -> Text:
        """The bar runs from a coin's toss, 0.5, to 1."""
        if auc is None:
            return Text("-".ljust(_BAR_WIDTH + 7))
        block = "#" if self._console.options.ascii_only else "▇"
        bar = block * round(max(0, 2 * auc - 1) * _BAR_WIDTH)
        colour = "green" if auc >= _GOOD_AUC else "yellow" if auc >= _POOR_AUC else "red"
        return Text(f"{auc:.3f} {bar:<{_BAR_WIDTH + 1}}", colour)


def _mean(aucs: list[float | None]) -> float:
    return fmean(auc for auc in aucs if auc is not None)


def _program() -> str:
    """A way to call this installation, whose environment may not be activated."""
    script = Path(sys.executable).with_name("streamtrain")
    if shutil.which("streamtrain") == str(script) or not script.exists():
        return "streamtrain"
    is_below = script.is_relative_to(Path.cwd()) and script.parent != Path.cwd()
    return shlex.quote(str(script.relative_to(Path.cwd()) if is_below else script))
