"""A version as the folder of an MLflow model. MLflow's own writer would need all of MLflow."""

import json
import platform
import zipfile
from functools import cache
from importlib.metadata import PackageNotFoundError, distributions, version
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import xgboost
import yaml

import connectors
from streamtrain.boosting.model import Model
from streamtrain.boosting.naming import unnameable, with_names
from streamtrain.records.encoding import CategoryCodes, Encoding
from streamtrain.records.fields import parents_of
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import scoring_schema_of
from streamtrain.registry.export import write_exported

PACKAGES = (
    "cel-expr-python",
    "google-re2",
    "iso4217",
    "msgspec",
    "numpy",
    "pandas",
    "protobuf",
    "pyarrow",
    "pydantic",
)
"""All that `batch.mlflow_pyfunc` imports, beside XGBoost."""

_BOOSTER, _ENCODING, _CODE = "model.ubj", "encoding.json", "code.zip"
_REQUIREMENTS, _PYTHON_ENV, _CONDA_ENV = "requirements.txt", "python_env.yaml", "conda.yaml"


def write_copy(model: Model, number: int, reader: Schema, folder: Path, run_id: str) -> None:
    """`reader` is today's config's schema, which says how records are written."""
    schema = model.encoding.schema
    model = model if unnameable(schema.features) else with_names(model)
    write_exported(model, folder / _BOOSTER, number, named=False)
    flavours: dict[str, object] = {
        "xgboost": {
            "data": _BOOSTER,
            "model_class": "xgboost.core.Booster",
            "model_format": "ubj",
            "xgb_version": xgboost.__version__,
        }
    }
    # No record has activity's columns, so only what reads the store can score such a version.
    if schema.remembered:
        inputs = [_column(name) for name in schema.features]
    else:
        sent = msgspec.structs.replace(scoring_schema_of(schema, reader), envelope="none")
        flavours["python_function"] = _write_pyfunc(model.encoding, sent, folder)
        inputs = _record_columns(sent)
    _write_environment(folder)
    shape = [-1, len(schema.classes)] if schema.classes else [-1]
    outputs = [{"type": "tensor", "tensor-spec": {"dtype": "float32", "shape": shape}}]
    described = {
        "artifact_path": "model",
        "run_id": run_id,
        "mlflow_version": version("mlflow-skinny"),
        "flavors": flavours,
        "signature": {"inputs": json.dumps(inputs), "outputs": json.dumps(outputs), "params": None},
    }
    (folder / "MLmodel").write_text(yaml.safe_dump(described))


def _write_pyfunc(encoding: Encoding, sent: Schema, folder: Path) -> dict[str, object]:
    # Without the hashes of erased categories, which a later erasure could not reach here.
    categories = {
        name: CategoryCodes(field.codes, field.next_code, field.set_splits)
        for name, field in encoding.categories.items()
    }
    content = msgspec.json.encode(Encoding(sent, categories, encoding.missing))
    (folder / _ENCODING).write_bytes(content)
    (folder / _CODE).write_bytes(_own_code())
    return {
        "loader_module": "streamtrain.batch.mlflow_pyfunc",
        "code": _CODE,
        "data": _ENCODING,
        "python_version": platform.python_version(),
        "env": {"virtualenv": _PYTHON_ENV, "conda": _CONDA_ENV},
    }


def _record_columns(sent: Schema) -> list[dict[str, Any]]:
    """MLflow drops a column that is not listed. A nested field may come flat or in its object."""
    is_required = {name: not parents_of(name) for name in sent.columns}
    parents = (parent for name in sent.columns for parent in parents_of(name))
    times = (n for name in sent.time_fields if sent.needs_time for n in (name, *parents_of(name)))
    is_required |= {name: False for name in (*parents, *times) if name not in is_required}
    return [_column(name, required) for name, required in is_required.items()]


def _column(name: str, required: bool = True) -> dict[str, Any]:
    # MLflow's `double` refuses a column of integers, and its `string` one of categories.
    return {"type": "any", "name": name, "required": required}


def _write_environment(folder: Path) -> None:
    python = platform.python_version()
    # CEL has no build for the newest Python.
    installed = (name for name in PACKAGES if any(distributions(name=name)))
    pins = [f"{name}=={version(name)}" for name in ("mlflow-skinny", _xgboost(), *installed)]
    (folder / _REQUIREMENTS).write_text("\n".join(pins) + "\n")
    virtualenv = {
        "python": python,
        "build_dependencies": ["pip"],
        "dependencies": [f"-r {_REQUIREMENTS}"],
    }
    (folder / _PYTHON_ENV).write_text(yaml.safe_dump(virtualenv))
    conda = {
        "name": "mlflow-env",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": pins}],
    }
    (folder / _CONDA_ENV).write_text(yaml.safe_dump(conda))


def _xgboost() -> str:
    """The name under which it is installed."""
    try:
        version("xgboost-cpu")
    except PackageNotFoundError:
        return "xgboost"
    return "xgboost-cpu"


@cache
def _own_code() -> bytes:
    """No package index has streamtrain, so a copy brings it. Python imports from a zip."""
    content = BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for package in (Path(__file__).parents[1], Path(connectors.__file__).parent):
            for path in sorted(package.rglob("*.py")):
                archive.writestr(path.relative_to(package.parent).as_posix(), path.read_bytes())
    return content.getvalue()
