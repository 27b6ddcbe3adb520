"""What decides a payment besides its score: lists, rules and the bar for a review.

Each keeps its past, so that a step and `explain` can say what was in force for an earlier payment.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from streamtrain.records.entities import Entity
from streamtrain.records.times import NEVER
from streamtrain.store.commits.actions import Erased, Listed, RulesApplied
from streamtrain.store.commits.entries import Entry, Registered, WindowClosed, WindowCommitted
from streamtrain.store.commits.listings import Listing, after_erasing, after_listing
from streamtrain.store.commits.measurements import RuleCounts, Stakes
from streamtrain.store.commits.rules import Rule

_RULE_SETS_KEPT, _BARS_KEPT = 200, 2000

KeptFields = tuple[tuple[str, int], ...]
"""Fields, each with the wall time until which a rule or a list has read it."""


class RuleSet(msgspec.Struct, frozen=True):
    since: int
    rules: tuple[Rule, ...]
    by: str = ""


class Controls(msgspec.Struct, frozen=True):
    rule_sets: tuple[RuleSet, ...] = ()
    listings: tuple[Listing, ...] = ()
    measured: dict[str, RuleCounts] = {}
    """For each rule in force, its matches from before monitoring began to count them."""
    stakes: Stakes = Stakes()
    bars: tuple[tuple[int, float], ...] = ()
    """Event times, each with the bar for a review from then."""
    once_read: dict[str, int] = {}
    """The fields of rules that have been replaced, and when. A backlog may be from before."""

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self.rule_sets[-1].rules if self.rule_sets else ()

    def listings_at(self, moment: int) -> list[Listing]:
        return [listing for listing in self.listings if listing.until > moment]

    def rule_sets_during(self, first: int, last: int) -> list[RuleSet]:
        ends = [*(each.since for each in self.rule_sets[1:]), NEVER]
        periods = zip(self.rule_sets, ends, strict=False)
        return [each for each, end in periods if each.since <= last and first < end]

    def applied_in(self, rule: Rule) -> RuleSet:
        """The set that brought a rule that is in force, as it is now."""
        first = self.rule_sets[-1]
        for earlier in reversed(self.rule_sets):
            if all(each.identity != rule.identity for each in earlier.rules):
                break
            first = earlier
        return first

    def kept_fields(self, entities: Sequence[Entity]) -> KeptFields:
        """The keys of `entities` are landed anyway."""
        last_read = self.once_read | dict.fromkeys(_fields_of(self.rules), NEVER)
        keys = {entity.fields for entity in entities}
        for listing in self.listings:
            for name in (n for fields in listing.all_fields if fields not in keys for n in fields):
                last_read[name] = max(listing.until, last_read.get(name, 0))
        return tuple(last_read.items())

    def following(self, before: Sequence[Entity], after: Sequence[Entity]) -> "Controls":
        """Through a change of config, which may have renamed an entity or its key's fields.

        What was made under a config that the trainer has yet to get stays as it is.
        """
        known = {entity.fields for entity in before}
        rule_sets = (
            replace(each, rules=tuple(rule.following(before, after) for rule in each.rules))
            for each in self.rule_sets
        )
        listings = (
            each.following(after) if each.fields in known else each for each in self.listings
        )
        return replace(self, rule_sets=tuple(rule_sets), listings=tuple(listings))

    def after(self, entry: Entry, now: int) -> "Controls":
        match entry:
            case RulesApplied(rules=rules):
                before = {rule.identity for rule in self.rules}
                same = {rule.name for rule in rules if rule.identity in before}
                return replace(
                    self,
                    rule_sets=(*self.rule_sets, RuleSet(now, rules, entry.by))[-_RULE_SETS_KEPT:],
                    measured={name: n for name, n in self.measured.items() if name in same},
                    once_read=self._once_read_at(now),
                )
            case Listed():
                return replace(self, listings=after_listing(self.listings, entry, now))
            case Erased(keys=keys) if keys:
                erased = np.array([key.hash for key in keys], np.uint64)
                return replace(self, listings=after_erasing(self.listings, erased))
            case WindowCommitted(rules=found) if found:
                names = {rule.name for rule in self.rules}.intersection(found)
                more = {name: self.measured.get(name, RuleCounts()) + found[name] for name in names}
                return replace(self, measured=self.measured | more)
            case WindowClosed() | Registered() if entry.stakes and entry.stakes.bar is not None:
                since = entry.window.end if isinstance(entry, WindowClosed) else entry.at
                return self._with_bar(since, entry.stakes, entry.stakes.bar)
        return self

    def _once_read_at(self, now: int) -> dict[str, int]:
        oldest = self.rule_sets[0].since if self.rule_sets else now
        recent = {name: until for name, until in self.once_read.items() if until > oldest}
        return recent | dict.fromkeys(_fields_of(self.rules), now)

    def _with_bar(self, since: int, stakes: Stakes, bar: float) -> "Controls":
        bars = tuple(each for each in self.bars if each[0] < since)
        if not bars or bars[-1][1] != bar:
            bars = (*bars, (since, bar))
        return replace(self, stakes=stakes, bars=bars[-_BARS_KEPT:])


def _fields_of(rules: Sequence[Rule]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for rule in rules for name in rule.fields))
