"""How much of recent traffic some keys have, so that nobody blocks a large part unawares."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from streamtrain.decisions.histogram import wilson_interval
from streamtrain.decisions.lists import Lists
from streamtrain.features.aggregates.event_log import EventLog
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.kept_rows import kept_fields_of
from streamtrain.records.key_sets import is_among
from streamtrain.store.activity import ActivityFile
from streamtrain.store.catalog import RowFile
from streamtrain.store.commits.listings import Listing
from streamtrain.store.logs import StoreLogs

LARGE_SHARE = 0.1
_PAYMENTS_READ = 200_000

File = TypeVar("File", ActivityFile, RowFile)


class TrafficShare(NamedTuple):
    own: int
    payments: int

    @property
    def share(self) -> float:
        return self.own / max(self.payments, 1)

    @property
    def is_large(self) -> bool:
        """Beyond what chance gives among so many payments."""
        return self.own > 0 and wilson_interval(self.share, self.payments)[0] > LARGE_SHARE

    def __str__(self) -> str:
        return f"{self.share:.0%} of the latest {self.payments:,} payments"


def traffic_share(listing: Listing, hasher: KeyHasher, logs: StoreLogs) -> TrafficShare:
    """Activity has a registered file's payments too, but only landed rows have addresses."""
    catalog = logs.ingest.state.catalog
    layout = catalog.activity.layout
    if layout and listing.fields in layout.filled.payments.keys and not listing.prefixes:
        log = EventLog(logs.store, catalog.activity)
        payments = log.read(PAYMENTS, _latest(log.files(PAYMENTS)))
        keys = payments["keys"][:, layout.log.payments.keys.index(listing.fields)]
        return TrafficShare(int(is_among(keys, listing.keys).sum()), len(keys))
    lists = Lists([listing], hasher)
    own = total = 0
    for listed in _latest(catalog.rows):
        records = kept_fields_of(logs.store.read_table(listed.file), listing.fields)
        own += sum(bool(lists.listings_of(record, listing.since)) for record in records)
        total += len(records)
    return TrafficShare(own, total)


def _latest(files: Iterable[File]) -> Iterator[File]:
    rows = 0
    for listed in sorted(files, key=lambda each: -each.latest):
        if rows >= _PAYMENTS_READ:
            return
        rows += listed.rows
        yield listed
