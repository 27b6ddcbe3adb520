"""What `init` has chosen."""

from dataclasses import dataclass, field

from streamtrain.config.settings import Task
from streamtrain.scaffold.aggregates import ProposedAggregate
from streamtrain.scaffold.event_time import Spelling
from streamtrain.scaffold.feeds import FeedGuess
from streamtrain.scaffold.outcomes import Outcome
from streamtrain.scaffold.sample import Sample
from streamtrain.scaffold.streams import StreamGuess


@dataclass
class Guess:
    sample: Sample
    time: tuple[str, ...]
    spelling: Spelling
    label: str | None = None
    meanings: dict[str, str] = field(default_factory=dict)
    task: Task = "binary"
    classes: list[str] = field(default_factory=list)
    id: str | None = None
    label_time: str | None = None
    features: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    derived: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The columns that are no features, each with the reason."""
    size: str = "1d"
    warmup: int = 1
    label_delay: str = "0s"
    label_horizon: str | None = None
    unlabelled: str | None = None
    amount: str | None = None
    currency: str | None = None
    rates: dict[str, float] = field(default_factory=dict)
    minor_units: bool = False
    time_zone: str | None = None
    outcome: Outcome | None = None
    incumbent_score: str | None = None
    entities: dict[str, str] = field(default_factory=dict)
    """Each one's field. Some are only roles of another."""
    roles: dict[str, list[str]] = field(default_factory=dict)
    placeholders: list[str] = field(default_factory=list)
    streams: list[StreamGuess] = field(default_factory=list)
    aggregates: list[ProposedAggregate] = field(default_factory=list)
    feeds: list[FeedGuess] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What it chose and what it passed over, for the user to check."""

    @property
    def lists_feeds(self) -> bool:
        """One plain feed is written the short way."""
        return any(feed.name or feed.key or feed.own_spelling for feed in self.feeds)

    @property
    def entity_roles(self) -> dict[str, list[str]]:
        """For each entity of the config, its names among `entities`."""
        in_roles = {role for roles in self.roles.values() for role in roles}
        return self.roles | {name: [name] for name in self.entities if name not in in_roles}

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out[name] = reason
        self.notes.append(f"{name} is left out, as it {reason}")
