"""Writes a version out for use without streamtrain."""

from pathlib import Path

import msgspec

from connectors.errors import UsageError
from connectors.storage import Store
from streamtrain.registry.commits import Registry
from streamtrain.registry.formats import FORMAT
from streamtrain.registry.models import read_model


def export_version(store: Store, number: int | None, out: Path) -> tuple[int, Path]:
    """Exports a version, by default the live one. Gives its number and its schema's path."""
    if out.suffix not in (".ubj", ".json"):
        raise UsageError("--out: end the name in .ubj or .json, by which XGBoost tells the format")
    version = Registry(store).refresh().lineup.find(number)
    model = read_model(store, version)
    description = {
        "format": FORMAT,
        "version": version.number,
        **msgspec.structs.asdict(model.encoding.schema),
        "feature_types": model.encoding.feature_types,
        "categories": {name: field.codes for name, field in model.encoding.categories.items()},
    }
    schema_path = out.with_suffix(".schema.json")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(model.booster.save_raw(out.suffix.removeprefix(".")))
    schema_path.write_bytes(msgspec.json.format(msgspec.json.encode(description)) + b"\n")
    return version.number, schema_path
