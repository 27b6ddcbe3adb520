"""A version's files: the booster, and a manifest with all that is needed to use and check it."""

import msgspec
import numpy as np
import xgboost

from connectors.errors import StoreError
from connectors.storage import Store
from streamtrain.boosting.model import Model
from streamtrain.boosting.trees import booster_bytes, load_booster
from streamtrain.records.encoding import Encoding, Matrix
from streamtrain.records.profile import Profile
from streamtrain.store.commits.entries import ModelFiles, Version
from streamtrain.store.formats import from_json, to_json, write_file

REFERENCE_ROWS = 8
_REFERENCE_TOLERANCE = 1e-5


class Manifest(msgspec.Struct, frozen=True):
    xgboost_version: str
    encoding: Encoding
    profile: Profile | None
    reference_rows: list[list[float | None]]
    reference_scores: list[float | None]
    """They expose an XGBoost that loads the booster but reads it differently."""


def write_model(store: Store, number: int, model: Model, reference_rows: Matrix) -> ModelFiles:
    scores = model.score(reference_rows).ravel().tolist()
    rows = reference_rows.tolist()
    manifest = Manifest(xgboost.__version__, model.encoding, model.profile, rows, [*scores])
    return ModelFiles(
        write_file(store, f"versions/{number:06}/booster", ".ubj", booster_bytes(model.booster)),
        write_file(store, f"versions/{number:06}/manifest", ".json", to_json(manifest)),
    )


def read_model(store: Store, version: Version) -> Model:
    """Verified against its checksums and its reference scores."""
    files = version.model
    manifest = from_json(files.manifest.read(store), Manifest, files.manifest.path)
    try:
        model = Model(load_booster(files.booster.read(store)), manifest.encoding, manifest.profile)
        scores = model.score(np.array(manifest.reference_rows, np.float32)).ravel()
        expected = np.array(manifest.reference_scores, np.float32)
        if np.allclose(scores, expected, _REFERENCE_TOLERANCE, atol=1e-7):
            return model
        fault = "misses its reference scores"
    except xgboost.core.XGBoostError:
        fault = "does not load"
    raise StoreError(
        f"version {version.number} {fault} in XGBoost {xgboost.__version__}: "
        f"install XGBoost {manifest.xgboost_version}, which trained it"
    )
