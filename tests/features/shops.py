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
