"""Payments at shops, of which a few take only frauds for some hours."""

import numpy as np

from streamtrain.records.times import iso
from tests.payments import FIRST_HOUR, HOUR

SHOPS = {
    "id": "payment_id",
    "features": ["amount"],
    "categorical": [],
    "amount": "amount",
    "entities": {"shop": ["shop"]},
}
COLUMNS = [
    f"shop: {term} {figure}"
    for figure in ("fraud rate", "frauds")
    for term in ("recent", "mid-term", "long-term")
]


def is_compromised(shop, hour):
    return (shop + 37 * ((hour + shop) // 8)) % 12 == 0


def at_shops(hours, count=300):
    found = []
    for hour in hours:
        random = np.random.default_rng(hour)
        rows = zip(
            random.integers(60, size=count).tolist(),
            random.lognormal(3, 1, count).round(2).tolist(),
            strict=True,
        )
        found += [
            {
                "payment_id": f"p{hour}-{at}",
                "time": iso(FIRST_HOUR + hour * HOUR + at * HOUR // count),
                "shop": f"shop-{shop}",
                "amount": amount,
                "fraud": int(is_compromised(shop, hour) or amount > 200),
            }
            for at, (shop, amount) in enumerate(rows)
        ]
    return found


def plain_columns(records, shop, clock):
    """The rates and counts that these labelled records give a shop, worked out one by one."""
    own = [
        (int(r["payment_id"][1:].split("-")[0]), r["fraud"]) for r in records if r["shop"] == shop
    ]
    if not own:
        return [np.nan] * 6
    hours, frauds = np.array(own).T
    weights = [0.5 ** ((clock - hours) / life) for life in (1, 7, 30)]
    return [*(w @ frauds / w.sum() for w in weights), *(w @ frauds for w in weights)]
