"""An MLServer runtime that fetches each card's columns from Valkey."""

import numpy as np
import valkey
import xgboost
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class CardModel(MLModel):
    async def load(self):
        given = self.settings.parameters
        self._booster = xgboost.Booster(model_file=given.uri)
        self._valkey = valkey.Valkey("127.0.0.1", given.extra["port"])
        return True

    async def predict(self, payload):
        rows = NumpyCodec.decode_input(payload.inputs[0])
        found = self._valkey.mget([f"card:{number:.0f}" for number in rows[:, -1]])
        columns = np.frombuffer(b"".join(found), np.float32).reshape(len(rows), -1)
        scores = self._booster.inplace_predict(np.hstack([rows[:, :-1], columns]))
        return InferenceResponse(
            model_name=self.name, outputs=[NumpyCodec.encode_output("score", scores)]
        )
