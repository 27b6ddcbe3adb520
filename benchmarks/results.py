"""Prints what a benchmark measured, and keeps it as JSON."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Self

import yaml

REPEATS = int(os.environ.get("REPEATS") or 3)
_FOLDER = Path("bench-results")


class Figures:
    def __init__(self, name: str) -> None:
        self._path, self._comparisons = _FOLDER / f"{name}.json", {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _FOLDER.mkdir(exist_ok=True)
        self._path.write_text(json.dumps(self._comparisons, indent=2) + "\n")

    def compare(self, title: str, runs: Mapping[str, Sequence[float]]) -> float:
        """Each ratio is to the first side's median. Gives the last side's."""
        first = median(next(iter(runs.values())))
        sides = self._comparisons[title] = {
            name: {"median": median(found), "ratio": median(found) / first, "runs": list(found)}
            for name, found in runs.items()
        }
        print(title)
        for name, side in sides.items():
            spread = f"({min(side['runs']):.6g} to {max(side['runs']):.6g})"
            print(
                f"  {name:<28}{side['median']:>10.6g}  {spread:<26}x {side['ratio']:.2f}",
                flush=True,
            )
        return [*sides.values()][-1]["ratio"]

    def note(self, title: str, figures: Mapping[str, object]) -> None:
        """For figures that have no other side."""
        self._comparisons[title] = dict(figures)
        print(title, *(f"  {name}: {value}" for name, value in figures.items()), sep="\n")


def write_config(folder: Path, **sections: object) -> Path:
    defaults = {
        "name": "bench",
        "store": "./state",
        "window": {"size": "1h"},
        "metrics": {"port": 0},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(defaults | sections))
    return folder / "config.yaml"
