"""A version's files: the booster, and a manifest with all that is needed to use and check it."""

import msgspec

from streamtrain.records.encoding import Encoding
from streamtrain.records.profile import Profile
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.commits.entries import ModelFiles
from streamtrain.store.formats import from_json, to_json


class Manifest(msgspec.Struct, frozen=True):
    xgboost_version: str
    encoding: Encoding
    profile: Profile | None
    reference_rows: list[list[float | None]]
    reference_scores: list[float | None]
    """The reference rows' scores, which expose an XGBoost that reads the booster differently."""


def write_model_files(store: Store, number: int, booster: bytes, manifest: Manifest) -> ModelFiles:
    return ModelFiles(
        store.write_file(paths.version(number, "booster"), ".ubj", booster),
        store.write_file(paths.version(number, "manifest"), ".json", to_json(manifest)),
    )


def read_manifest(store: Store, files: ModelFiles) -> Manifest:
    return from_json(store.read_file(files.manifest), Manifest, files.manifest.path)
