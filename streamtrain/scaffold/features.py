"""Decides which columns a model may take, and which are the keys of entities."""

import re
from dataclasses import dataclass
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from streamtrain.records.times import HOUR
from streamtrain.scaffold import cel, leaks
from streamtrain.scaffold.choices import Guess
from streamtrain.scaffold.entities import (
    CODE_WORDS,
    choose_entities,
    find_placeholder,
    find_roles,
    is_key,
    only_names,
)
from streamtrain.scaffold.event_time import REPORT_WORDS, Instants, spellings
from streamtrain.scaffold.ids import has_id_name
from streamtrain.scaffold.label import label_merit
from streamtrain.scaffold.sample import Column
from streamtrain.scaffold.time_zones import names_zones

_AHEAD_WORDS = {"expiry", "expires", "expiration", "exp"}
_BY_CHANCE = 0.001
_FEWEST_SCORES = 5
_LAST_DIGITS = re.compile(r"\blast ?(4|four)( digits)?$")


@dataclass(frozen=True)
class FeatureChooser:
    guess: Guess
    instants: Instants
    labels: NDArray[np.float64]
    went_through: NDArray[np.bool_] | None

    def place(self, columns: list[Column]) -> None:
        guess, keys, plain = self.guess, [], []
        for column in columns:
            if column.name == guess.amount:
                guess.features.append(column.name)
            elif reason := self._unusable(column):
                guess.leave_out(column.name, reason)
            elif spellings(column):
                self._further_time(column)
            elif is_key(column):
                keys.append(column)
            elif reason := self._leak(column):
                guess.leave_out(column.name, reason)
            else:
                guess.features.append(column.name)
                plain.append(column)
        entity_keys = self._entities(keys)
        for column in plain:
            if key := only_names(column, entity_keys):
                guess.features.remove(column.name)
                guess.leave_out(
                    column.name, f"mostly identifies the {key.name}, so trees would overfit"
                )
            elif _is_category(column):
                guess.categorical.append(column.name)
        self._hour_of_day(columns)

    def _unusable(self, column: Column) -> str | None:
        if column.is_empty or (column.texts is None and column.numbers is None):
            return "is empty" if column.is_empty else "holds neither numbers nor text"
        if names_zones(column):
            return "holds the time zones of another column"
        if self.guess.task != "binary":
            return None
        if leaks.is_named_a_score(column):
            return self._another_systems(column)
        is_a_label = column.binary_labels is not None and label_merit(column)
        if is_a_label or leaks.is_named_an_outcome(column):
            return "may leak the label: it is named like an outcome"
        if leaks.is_filled_only_for_frauds(column, self.labels):
            return "may leak the label: it is filled only for frauds"
        if leaks.is_named_for_after_the_answer(column):
            return "is named like something that is known only once the issuer has answered"
        if self.went_through is not None and leaks.follows_from_the_outcome(
            column, self.went_through
        ):
            return "shows whether the payment went through, which is not known when it is scored"
        if _LAST_DIGITS.search(" ".join(column.words)):
            return "is only a part of a card's number"
        return None

    def _another_systems(self, column: Column) -> str:
        guess = self.guess
        is_a_score = column.numbers is not None and column.distinct > _FEWEST_SCORES
        if is_a_score and leaks.SCORE_WORDS & {*column.words} and not guess.incumbent_score:
            guess.incumbent_score = column.name
            return "is another system's score: as the incumbent_score, it is measured beside ours"
        return "is named like a model's or a rule's output; list it if each request will have it"

    def _leak(self, column: Column) -> str | None:
        numbers = column.numbers
        is_counter = numbers is not None and bool((np.diff(np.sort(numbers)) == 1).all())
        if is_counter or (
            _is_category(column) and column.distinct > max(20, len(column.cells) / 2)
        ):
            return "looks like an id: few of its values repeat"
        evidence = leaks.leak_evidence(column, self.labels, self.guess.task)
        return evidence and f"may leak the label: it {evidence}"

    def _further_time(self, column: Column) -> None:
        guess, read = self.guess, self.guess.spelling.read(column)
        own = (each for each in (s.read(column) for s in spellings(column)) if each is not None)
        if read is None or not any(np.array_equal(read, each, equal_nan=True) for each in own):
            guess.leave_out(column.name, "holds times that are not spelled as the event's are")
            return
        ages, name = (self.instants - read)[~np.isnan(read)], f"{'_'.join(column.words)}_age"
        is_later = (ages < -HOUR).mean() > 0.01 and not _AHEAD_WORDS & {*column.words}
        if is_later or REPORT_WORDS & {*column.words}:
            guess.leave_out(column.name, "may leak the label: it holds times from after the event")
        elif np.ptp(read[~np.isnan(read)]) == 0 or np.ptp(ages) < 24 * HOUR:
            guess.leave_out(column.name, "says no more than the event's own time")
        elif column.numbers is None:
            guess.features.append(column.name)
            guess.notes.append(f"{column.name} is a feature, as the seconds before the event")
        elif self._may_derive(column.name):
            guess.derived[name] = f"{guess.time[0]} - {column.name}"
            guess.features.append(name)
        else:
            guess.leave_out(
                column.name, "holds timestamps, whose future values no tree would have seen"
            )

    def _entities(self, keys: list[Column]) -> list[Column]:
        guess = self.guess
        chosen, passed_over = choose_entities(keys)
        if guess.task != "binary":
            chosen, passed_over = {}, dict.fromkeys(keys, "only a binary task has entities")
        guess.entities = {name: column.name for name, column in chosen.items()}
        for name, column in chosen.items():
            guess.notes.append(
                f"{column.name} is the key of the entity {name}: the model sees each {name}'s "
                "recent activity, and not the key itself"
            )
            if (value := find_placeholder(column)) and value not in guess.placeholders:
                guess.placeholders.append(value)
                guess.notes.append(
                    f"the commonest {column.name} is taken for a placeholder, which means that a "
                    "payment has none: check schema.placeholders"
                )
        for column, reason in passed_over.items():
            guess.leave_out(column.name, f"looks like an id, and is not an entity because {reason}")
        for roles in find_roles(chosen):
            name = next(
                n
                for n in chain(["party"], map("party_{}".format, count(2)))
                if n not in {*chosen, *guess.roles}
            )
            guess.roles[name] = roles
            guess.notes.append(f"{' and '.join(roles)} share keys, so they are roles of {name}")
        return list(chosen.values())

    def _hour_of_day(self, columns: list[Column]) -> None:
        guess = self.guess
        has_it = any({"hour", "hr"} & {*column.words} for column in columns)
        if guess.task != "binary" or has_it or not self._may_derive():
            return
        if self._fraud_follows_the_hour():
            reason = "the rate of fraud follows it"
        elif guess.entities and not guess.features:
            reason = "a model needs one feature beside its entities"
        else:
            return
        guess.derived["hour"] = f"{guess.time[0]}.getHours()"
        guess.features.append("hour")
        guess.notes.append(f"hour is derived from the time, since {reason}")

    def _fraud_follows_the_hour(self) -> bool:
        if np.ptp(self.instants) < 72 * HOUR:
            return False
        is_known = ~np.isnan(self.labels)
        parts = np.unique(self.instants[is_known] // (4 * HOUR) % 6, return_inverse=True)[1]
        expected = np.bincount(parts) * self.labels[is_known].mean()
        gaps = (np.bincount(parts, self.labels[is_known]) - expected) ** 2 / np.maximum(expected, 1)
        return len(gaps) > 1 and bool(chdtrc(len(gaps) - 1, gaps.sum()) < _BY_CHANCE)

    def _may_derive(self, *names: str) -> bool:
        return len(self.guess.time) == 1 and all(
            map(cel.IDENTIFIER.fullmatch, (*self.guess.time, *names))
        )


def _is_category(column: Column) -> bool:
    is_a_code = column.words[-1] in CODE_WORDS | {"name"} or has_id_name(column)
    return column.numbers is None or (column.is_whole and is_a_code)
