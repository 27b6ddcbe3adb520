"""What the form that blocks a key shows first, on a key's page and on a surge's."""

from typing import NamedTuple

import numpy as np

from streamtrain.batch.traffic_share import TrafficShare, traffic_share
from streamtrain.config.types import parse_duration
from streamtrain.investigation.key_traffic import StoppedTraffic, stopped_by_blocks
from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.view import StoreView
from streamtrain.records.times import NEVER, micros
from streamtrain.store.commits.listings import Listing

TERMS = ("1h", "1d", "7d")


class BlockPreview(NamedTuple):
    end: int
    stopped: dict[str, StoppedTraffic]
    """By the term of a block that would have ended then."""
    share: TrafficShare


def block_preview(view: StoreView, key: EntityKey, end: int) -> BlockPreview:
    spans = [micros(parse_duration(term)) for term in TERMS]
    stopped = dict(zip(TERMS, stopped_by_blocks(view, key, spans, end), strict=True))
    schema, hashes = view.config.schema, np.array([key.hash], "<u8").tobytes()
    shares = (
        traffic_share(
            Listing(role, schema.keys[role], "block", hashes, 0, NEVER, ""), view.hasher, view.logs
        )
        for role in schema.roles_of(key.entity)
    )
    return BlockPreview(end, stopped, max(shares, key=lambda each: each.share))
