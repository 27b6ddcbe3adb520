"""The Open Inference Protocol, version 2: a model's metadata, and inference."""

from functools import partial
from importlib import metadata
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamtrain.decisions.actions import ACTIONS, BLOCK
from streamtrain.decisions.contract import actions_of
from streamtrain.errors import RecordRejected, suggestion
from streamtrain.records.encoding import Matrix
from streamtrain.records.field_lists import numeric_fields
from streamtrain.serving.http.messages import Reply
from streamtrain.serving.protocols.bodies import decode_body
from streamtrain.serving.protocols.tensors import Tensor, TensorOptions, as_cells, as_numbers
from streamtrain.serving.scoring.scorer import Pending, Query, Result, Scorer, check_rows

JSON_LENGTH = b"inference-header-content-length"

_REASONS = ("contributions", "bias")
_DATATYPES = {"flagged": "BOOL", "action": "BYTES", "decided_by": "BYTES"}


class WantedOutput(msgspec.Struct):
    name: str
    parameters: TensorOptions | None = None


class RequestOptions(msgspec.Struct):
    binary_data_output: bool = False


class InferenceRequest(msgspec.Struct):
    inputs: Annotated[list[Tensor], msgspec.Meta(min_length=1)]
    id: str | None = None
    outputs: Annotated[list[WantedOutput], msgspec.Meta(max_length=8)] | None = None
    parameters: RequestOptions | None = None


def server_metadata() -> dict[str, object]:
    version = metadata.version("streamtrain")
    return {"name": "streamtrain", "version": version, "extensions": ["binary_tensor_data"]}


def model_metadata(scorer: Scorer, name: str) -> dict[str, object]:
    schema, categories = scorer.schema, scorer.encoding.categories
    texts = {*categories, *schema.key_fields, schema.id, *scorer.further_fields}
    texts.difference_update(numeric_fields(schema))
    times = schema.time_fields * scorer.reads_the_time
    logged = (schema.optional_id, *schema.time_fields) if scorer.logs_decisions else ()
    texts.update(times, logged)
    return {
        "name": name,
        "versions": [str(scorer.version.number)],
        "platform": "xgboost",
        "inputs": [
            {"name": field, "datatype": "BYTES" if field in texts else "FP32", "shape": [-1]}
            for field in dict.fromkeys((*schema.columns, *times, *scorer.further_fields, *logged))
        ],
        "outputs": [
            {"name": output, "datatype": _DATATYPES.get(output, "FP32"), "shape": shape}
            for output, shape in _output_shapes(scorer).items()
        ],
        "parameters": {
            "columns": schema.features,
            "categories": {field: known.codes for field, known in categories.items()},
            "entity_columns": scorer.encoding.schema.remembered,
            "classes": schema.classes,
            "threshold": scorer.threshold,
        },
    }


def read_tensors(
    scorer: Scorer, name: str, body: bytes, json_length: bytes | None, max_rows: int
) -> Query:
    request, raw = _split(body, json_length)
    explain = False
    for wanted in request.outputs or ():
        if wanted.name not in (offered := _output_shapes(scorer)):
            raise RecordRejected(
                f"outputs: no such output; {suggestion(wanted.name[:100], offered)}"
            )
        explain |= wanted.name in _REASONS
    check_rows(request.inputs[0].shape[0], max_rows, explain)
    features = _features(scorer, request.inputs, raw)
    return Query(*features, explain, partial(_render, name, scorer, request))


def _output_shapes(scorer: Scorer) -> dict[str, list[int]]:
    schema = scorer.encoding.schema
    classes = [len(schema.classes)] if schema.classes else []
    return {
        "score": [-1, *classes],
        **{name: [-1] for name in _DATATYPES if scorer.has_actions},
        **({"pass_chance": [-1]} if scorer.has_actions and scorer.decision.gives_chances else {}),
        "contributions": [-1, len(schema.features), *classes],
        "bias": [-1, *classes],
    }


def _split(body: bytes, json_length: bytes | None) -> tuple[InferenceRequest, bytes]:
    end = len(body)
    if json_length is not None:
        if not (json_length.isdigit() and len(json_length) < 20 and int(json_length) <= end):
            raise RecordRejected("Inference-Header-Content-Length: not a length within the body")
        end = int(json_length)
    try:
        # Not msgspec's own decoder: tritonclient writes a bare NaN.
        return msgspec.convert(decode_body(body[:end]), InferenceRequest), body[end:]
    except msgspec.ValidationError as error:
        raise RecordRejected(f"not an inference request: {error}") from None


def _features(scorer: Scorer, inputs: list[Tensor], raw: bytes) -> tuple[Matrix, list[Pending]]:
    values, at = {}, 0
    for tensor in inputs:
        start, at = at, at + (tensor.binary_size or 0)
        values[tensor.name] = tensor.values(raw[start:at])
    if at != len(raw):
        raise RecordRejected(f"binary_data_size: {at:,} bytes in all, but {len(raw):,} were sent")
    if len(values) < len(inputs):
        raise RecordRejected("inputs: two have the same name")
    columns, first = scorer.schema.features, inputs[0]
    is_one_feature = first.name in scorer.schema.fields and first.shape[1:] in ([], [1])
    if len(inputs) > 1 or is_one_feature:
        return _named_features(scorer, inputs, values)
    if first.shape[1:] != [len(columns)] or first.datatype == "BYTES":
        raise first.fault(
            f"send numbers shaped [rows, {len(columns)}], or an input for each feature"
        )
    cells = partial(as_cells, values[first.name], scorer.reads_exact_values)
    return scorer.from_matrix(as_numbers(values[first.name], columns), cells)


def _named_features(
    scorer: Scorer, inputs: list[Tensor], values: dict[str, list[Any] | NDArray[Any]]
) -> tuple[Matrix, list[Pending]]:
    rows = inputs[0].shape[0]
    for tensor in inputs:
        if tensor.shape not in ([rows], [rows, 1]):
            raise tensor.fault(f"give each feature the same shape, [{rows}]")
    columns = (_column(scorer, name, cells) for name, cells in values.items())
    return scorer.encode(dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True))


def _column(scorer: Scorer, name: str, values: list[Any] | NDArray[Any]) -> list[Any]:
    """tritonclient sends None and NaN as their names, unless the version has such a category."""
    cells = as_cells(values, scorer.reads_exact_values)
    if isinstance(values, np.ndarray):
        return cells
    known = scorer.encoding.categories.get(name)
    absent = [word for word in ("None", "nan") if not (known and word in known.codes)]
    return [None if cell in absent else cell for cell in cells]


def _render(name: str, scorer: Scorer, request: InferenceRequest, result: Result) -> Reply:
    arrays: dict[str, NDArray[Any]] = {"score": result.scores}
    if (rulings := result.rulings) is not None:
        actions = actions_of(rulings)
        arrays["flagged"] = actions == BLOCK
        arrays["action"] = np.array(ACTIONS, object)[actions]
        arrays["decided_by"] = np.array([ruling.decided_by for ruling in rulings], object)
        if scorer.decision.gives_chances:
            arrays["pass_chance"] = np.array([each.pass_chance for each in rulings], np.float32)
    if (shares := result.contributions) is not None:
        arrays |= {"contributions": shares[:, :-1], "bias": shares[:, -1]}
    outputs, raw = [], b""
    # A request with no row, or one from just before the first rule, has no action.
    for wanted in (w for w in request.outputs or map(WantedOutput, arrays) if w.name in arrays):
        array = arrays[wanted.name]
        datatype = _DATATYPES.get(wanted.name, "FP32")
        output: dict[str, object] = {
            "name": wanted.name,
            "datatype": datatype,
            "shape": array.shape,
        }
        if _is_binary(wanted, request):
            raw += (content := _packed(array))
            output["parameters"] = {"binary_data_size": len(content)}
        else:
            output["data"] = array.ravel().tolist()
        outputs.append(output)
    document: dict[str, object] = {
        "model_name": name,
        "model_version": str(scorer.version.number),
        "outputs": outputs,
    }
    if lacked := {each for payment in result.payments for each in payment.lacked}:
        document["parameters"] = {"lacked": ",".join(sorted(lacked))}
    head = msgspec.json.encode(document if request.id is None else document | {"id": request.id})
    if all("data" in output for output in outputs):
        return Reply(200, head)
    return Reply(200, head + raw, b"application/octet-stream", ((JSON_LENGTH, b"%d" % len(head)),))


def _packed(array: NDArray[Any]) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    return b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, array))


def _is_binary(wanted: WantedOutput, request: InferenceRequest) -> bool:
    if wanted.parameters and wanted.parameters.binary_data is not None:
        return wanted.parameters.binary_data
    return request.parameters is not None and request.parameters.binary_data_output
