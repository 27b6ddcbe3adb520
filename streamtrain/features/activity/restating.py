"""Brings the trail in line with the landed rows, after a change of entities or after damage."""

from functools import partial

from streamtrain.config.settings import Config
from streamtrain.features.activity.joining import LabelFinder, add, news_in
from streamtrain.features.activity.trail import Trail, content_key
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import Keys
from streamtrain.records.times import NEVER, micros
from streamtrain.store.catalog import Catalog
from streamtrain.store.door import Door
from streamtrain.store.events import EVENT, Events, as_type, joined
from streamtrain.store.sorted_files import Records
from streamtrain.store.workers import Workers


def restate(trail: Trail, catalog: Catalog, workers: Workers, door: Door, config: Config) -> None:
    """What is still landed takes the place of its own records. Older ones stay as they are."""
    files = [f for f in catalog.landed_after(0) if f.entry <= trail.state.published]
    taken_out = joined(take_out(trail, news.payments) for news in news_in(files, workers, trail, 0))
    finder = LabelFinder(workers)

    def labels_of(keys: Keys) -> Events:
        return joined([finder.of(catalog, keys), taken_out[is_among(taken_out["key"], keys)]])

    for news in news_in(files, workers, trail, 0):
        add(trail, news, labels_of, door, micros(config.id_memory), batch=0)
    trail.tidy()


def take_out(trail: Trail, payments: Records) -> Events:
    """Removes these payments' records, and gives the labels that they had."""
    if not len(payments):
        return joined([])
    start, end = int(payments["time"].min()), int(payments["time"].max())
    for listed in trail.files("payments", start, end):
        trail.remove(listed, lambda records: is_among(records["key"], payments["key"]))
    gone = partial(_are_about, payments)
    return joined(as_type(trail.remove(f, gone), EVENT) for f in trail.files("labels", start))


def first_landed(catalog: Catalog) -> int:
    """Only rows that are landed can need their columns again."""
    start = catalog.next_window(None)
    return NEVER if start is None else start


def _are_about(payments: Records, labels: Records) -> Records:
    """A payment with no id has a hash of its time and amount for its key."""
    contents = content_key(labels["paid_at"], labels["amount"])
    return is_among(labels["key"], payments["key"]) | is_among(contents, payments["key"])
