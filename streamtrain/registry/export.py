"""A model as two files, for use without streamtrain: a booster, and its schema beside it."""

from pathlib import Path

import msgspec
import xgboost

from connectors.errors import UsageError
from streamtrain.boosting.model import Model
from streamtrain.boosting.trees import load_booster
from streamtrain.errors import ConfigError
from streamtrain.records.encoding import CategoryCodes, Encoding
from streamtrain.records.schema import Schema
from streamtrain.registry.models import read_model
from streamtrain.store.backends import Store
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.formats import check_format

_FORMAT = 1


def export_version(store: Store, number: int | None, out: Path) -> tuple[int, Path]:
    """Exports a version, by default the live one. Gives its number and its schema's path."""
    check_export_path(out)
    version = CommitLog(store).refresh().versions.find(number)
    return version.number, write_exported(read_model(store, version), out, version.number)


def check_export_path(out: Path) -> None:
    if out.suffix not in (".ubj", ".json"):
        raise UsageError("--out: end the name in .ubj or .json, by which XGBoost tells the format")
    out.parent.mkdir(parents=True, exist_ok=True)


def write_exported(model: Model, out: Path, version: int | None = None) -> Path:
    """Writes the booster, and its schema beside it. Gives the schema's path."""
    categories = model.encoding.categories
    description = {
        "format": _FORMAT,
        "version": version,
        **msgspec.structs.asdict(model.encoding.schema),
        "feature_types": model.encoding.feature_types,
        "categories": {name: field.codes for name, field in categories.items()},
        "next_codes": {name: field.next_code for name, field in categories.items()},
    }
    schema_path = out.with_suffix(".schema.json")
    out.write_bytes(model.booster.save_raw(out.suffix.removeprefix(".")))
    schema_path.write_bytes(msgspec.json.format(msgspec.json.encode(description)) + b"\n")
    return schema_path


def read_exported(path: Path, option: str) -> tuple[xgboost.Booster, Encoding | None]:
    """Any booster's file, with the encoding beside it if there is one."""
    schema_path = path.with_suffix(".schema.json")
    try:
        booster = load_booster(path.read_bytes() or b"empty")
        if not schema_path.exists():
            return booster, None
        found = msgspec.json.decode(schema_path.read_bytes())
        check_format(found["format"], str(schema_path), _FORMAT)
        schema = msgspec.convert(found, Schema)
        types = dict(zip(schema.features, found["feature_types"], strict=True))
        categories = {
            name: CategoryCodes(codes, found["next_codes"][name], types[name] == "c")
            for name, codes in found["categories"].items()
        }
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise ConfigError(
            f"{option}: cannot load {path}; give a booster's file, as `export` and `fit` write it"
        ) from error
    return booster, Encoding(schema, categories)
