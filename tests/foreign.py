"""Models of the simulated payments, as a team would have trained them with stock XGBoost."""

import numpy as np
import pandas as pd
import xgboost

from streamtrain.demo.simulator import SCHEMA
from tests.payments import payments

FEATURES = SCHEMA["features"]
HISTORY = payments(range(100, 103), 1500)


def frame(records, columns=FEATURES):
    rows = pd.DataFrame(records)[list(columns)]
    kinds = {"merchant": "category", "km_from_home": float, "device_days": float}
    return rows.astype({name: kind for name, kind in kinds.items() if name in rows})


def classifier(records=HISTORY, columns=FEATURES, **settings):
    rows, truth = frame(records, columns), np.array([record["fraud"] for record in records])
    model = xgboost.XGBClassifier(
        **{"n_estimators": 30, "enable_categorical": True, "n_jobs": 1} | settings
    )
    return model.fit(
        rows[:3000], truth[:3000], eval_set=[(rows[3000:], truth[3000:])], verbose=False
    )


def saved(model, path):
    model.save_model(path)
    return path
