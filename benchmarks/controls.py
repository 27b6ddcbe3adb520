"""What 50 rules and a million listed keys add to a request, and how soon two servers block a key.

python -m benchmarks.controls
"""

import json
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import structlog
import yaml

from benchmarks.activity import FEATURES, Side, card_config
from benchmarks.results import REPEATS, Figures
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.config.settings import Config
from streamtrain.decisions.rule_files import read_rules
from streamtrain.demo.traffic import ask
from streamtrain.registry.operations import act
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import RulesApplied

RULES, LISTED_KEYS, CARDS, BLOCKS, SECONDS = 50, 1_000_000, 100_000, 10, 3


def apply_rules(config: Config, folder: Path, rules: list[dict]) -> None:
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    checked = RulesApplied(read_rules(folder / "rules.yaml", config))
    act(open_store(config.store), lambda _: checked, "")


def _add_controls(side: Side) -> None:
    """The rules read every feature, activity and the score, and one has a pattern. Few match."""
    folder, counts = side.path.parent, ("activity.card.count_1h", "activity.card.count_1d")
    conditions = [
        f"{FEATURES[at % len(FEATURES)]} > {3 + at / 100} && amount > 20.0"
        f" && ({counts[at % 2]} > 1.0 || score > 0.5)"
        for at in range(RULES - 1)
    ]
    conditions.append(r'card.matches("^\\w{16,64}$")')
    rules = [{"name": f"r{at}", "when": c, "then": "block"} for at, c in enumerate(conditions)]
    apply_rules(side.config, folder, rules)
    (folder / "keys.txt").write_text("\n".join(map(str, range(CARDS, CARDS + LISTED_KEYS))))
    change_list(side.config, ChosenKeys("card", file=folder / "keys.txt"), "block")


def _seconds_to_block(side: Side, twin: Side, card: int) -> float:
    record = json.loads(json.dumps(side.requests()[0], default=str)) | {"card": card}

    def blocked_on(server: Side) -> bool:
        [answer] = ask(f"127.0.0.1:{server.config.serving.port}", [record])
        return answer["decided_by"] == "list:card"

    assert not blocked_on(side)
    began = time.perf_counter()
    change_list(side.config, ChosenKeys(f"card={card}"), "block")
    while not (blocked_on(side) and blocked_on(twin)):
        assert time.perf_counter() - began < 60
        time.sleep(0.01)
    return time.perf_counter() - began


def measure(scratch: Path, figures: Figures) -> None:
    sides = {name: Side(card_config(scratch / name, CARDS), CARDS) for name in ("none", "all")}
    for side in sides.values():
        side.seed()
        for hour in range(3):
            side.step(hour)
    _add_controls(controlled := sides["all"])
    twin = Side(card_config(scratch / "twin", CARDS, store=str(controlled.config.store)), CARDS)
    found = defaultdict(list)
    with ExitStack() as stack:
        for side in (*sides.values(), twin):
            stack.enter_context(side.server())
        for _ in range(REPEATS):
            for name, side in sides.items():
                found[name].append(1000 * float(np.median(side.load(1, SECONDS).latencies)))
        waits = [_seconds_to_block(controlled, twin, -card) for card in range(1, BLOCKS + 1)]
    figures.compare(f"Median ms, with all of {RULES} rules and {LISTED_KEYS:,} keys", found)
    figures.compare("Seconds until two servers block a key", {"a folder": waits})


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with tempfile.TemporaryDirectory() as folder, Figures("controls") as figures:
        measure(Path(folder), figures)
