import asyncio
import json
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.payments import as_table, make_config, payments
from tests.platforms import HAS_ONNX_RUNTIME, needs_wheels
from tests.servers import published, serving

INFER = "/v2/models/payments/infer"
ASKED = [*payments([5], 39), payments([6], 1)[0] | {"merchant": "never seen"}]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A client, the matrix of ASKED, and the booster's scores for it."""
    config = make_config(tmp_path_factory.mktemp("server"), decision={"threshold": 0.01})
    model = published(config)
    matrix = model.encoding.encode_table(as_table(ASKED, config))
    with serving(config) as client:
        yield client, matrix, model.score(matrix)


def triton_input(name, array, binary):
    import tritonclient.http as triton

    tensor = triton.InferInput(name, array.shape, triton.np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, binary_data=binary)


@pytest.mark.parametrize("binary", [True, False])
@needs_wheels
def test_tritonclient_gets_the_boosters_scores(served, binary):
    import tritonclient.http as triton

    client, matrix, expected = served
    outputs = (
        None if binary else [triton.InferRequestedOutput(n, False) for n in ("score", "flagged")]
    )
    with closing(triton.InferenceServerClient(client.address)) as server:
        assert all((server.is_server_live(), server.is_server_ready()))
        assert server.is_model_ready("payments", "1")
        assert "binary_tensor_data" in server.get_server_metadata()["extensions"]
        by_name = [
            (field["name"], object if field["datatype"] == "BYTES" else float)
            for field in server.get_model_metadata("payments")["inputs"]
        ]
        for arrays in (
            {"input-0": matrix},
            {"amount": matrix.astype(np.float64)},
            {name: np.array([r[name] for r in ASKED], kind) for name, kind in by_name},
        ):
            inputs = [triton_input(name, array, binary) for name, array in arrays.items()]
            result = server.infer("payments", inputs, outputs=outputs, request_id="7")
            np.testing.assert_allclose(result.as_numpy("score"), expected, atol=1e-6)
            assert (result.as_numpy("flagged") == (expected >= 0.01)).all()
            assert (result.get_response()["model_version"], result.get_response()["id"]) == (
                "1",
                "7",
            )
        with pytest.raises(triton.InferenceServerException, match=r"shaped \[rows, 6\]"):
            server.infer("payments", [triton_input("x", matrix[:, :5].copy(), binary)])


@pytest.mark.parametrize("binary", [True, False])
@needs_wheels
def test_kserves_client_gets_the_boosters_scores(served, binary):
    import kserve

    client, matrix, expected = served
    url, tensor = f"http://{client.address}", kserve.InferInput("x", list(matrix.shape), "FP32")
    tensor.set_data_from_numpy(matrix, binary_data=binary)

    async def ask():
        server = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
        try:
            assert await server.is_server_live(url)
            assert await server.is_server_ready(url)
            assert await server.is_model_ready(url, "payments")
            request = kserve.InferRequest("payments", [tensor])
            return await server.infer(url, request, model_name="payments")
        finally:
            await server.close()

    np.testing.assert_allclose(asyncio.run(ask()).outputs[0].as_numpy(), expected, atol=1e-6)


def infer(client, rows, **more):
    tensor = {"name": "x", "shape": [len(rows), 6], "datatype": "FP64", "data": rows}
    return client.post(INFER, {"inputs": [tensor], **more})


def test_metadata_lists_the_codes_and_any_other_code_is_missing(served):
    client, matrix, _ = served
    listed = client.call("GET", "/v2/models/payments/versions/1")[1]["parameters"]
    assert listed["categories"]["merchant"][ASKED[0]["merchant"]] == matrix[0, 1]
    assert listed["columns"][1] == "merchant"
    rows = [[900, code, 0, 500, None, 1] for code in (None, -1, 0.5, 7, 1e30, 0, 3)]
    scores = infer(client, rows)[1]["outputs"][0]["data"]
    assert len(set(scores[:5])) == 1 < len(set(scores))
    assert infer(client, [[1e39, 0, 0, 0, 0, 0]]) == (
        400,
        {"error": "record 0: amount is beyond the range of a 32-bit float"},
    )


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_other_tasks_are_scored_and_explained(tmp_path, task):
    records = [r | {"size": int(np.digitize(r["amount"], [20, 60]))} for r in payments([0])]
    classes = [3] if task == "multiclass" else []
    schema = {"label": "size", "classes": [0, 1, 2] if classes else []}
    config = make_config(tmp_path, task=task, schema=schema)
    model = published(config, records)
    matrix = model.encoding.encode_table(as_table(records[:2], config))
    with serving(config) as client:
        wanted = [{"name": name} for name in ("score", "contributions", "bias")]
        score, shares, bias = (
            np.reshape(output["data"], output["shape"])
            for output in infer(client, matrix.tolist(), outputs=wanted)[1]["outputs"]
        )
        answer = client.post("/predict?explain", records[0])[1]
        assert client.metric("scorer_fallback") == (not HAS_ONNX_RUNTIME)
        assert client.post("/predict?explain", []) == (200, [])
    np.testing.assert_allclose(score, model.score(matrix), 1e-6)
    margins = model.booster.inplace_predict(matrix, predict_type="margin")
    np.testing.assert_allclose(shares.sum(axis=1) + bias, margins, atol=1e-5)
    assert answer["contributions"]["amount"] == shares[0, 0].tolist()


NAMES = st.sampled_from(["amount", "merchant", "x", "score", "contributions", ""])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.just(10**400),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=8,
)


@st.composite
def tensors(draw):
    """Mostly well-formed, so that a request gets past the first checks."""
    shape = draw(st.sampled_from([[0], [1], [2], [1, 1], [0, 6], [1, 6], [2, 0], [2**40, 0], []]))
    size = min(int(np.prod(shape)), 6)
    tensor = {
        "name": draw(NAMES),
        "shape": shape,
        "datatype": draw(st.sampled_from(["FP32", "FP16", "BYTES", "BOOL", "INT64", "BF16"])),
        "data": draw(st.lists(st.floats() | VALUES, min_size=size, max_size=size)),
        "parameters": draw(
            st.sampled_from([None, None, *({"binary_data_size": n} for n in (6, 24))])
        ),
    }
    return tensor | draw(st.just({}) | st.dictionaries(st.sampled_from(sorted(tensor)), VALUES))


@settings(max_examples=600)
@given(st.lists(tensors(), max_size=2), st.lists(NAMES, max_size=1), VALUES, st.data())
def test_no_generated_request_gets_a_500(served, inputs, outputs, records, data):
    head = json.dumps({"inputs": inputs, "outputs": [{"name": name} for name in outputs]}).encode()
    size = data.draw(st.sampled_from([0, 6, 24]))
    length = data.draw(st.sampled_from([str(len(head))] * 5 + ["-1", "x", "9" * 30]))
    body = head + data.draw(st.binary(min_size=size, max_size=size))
    for status, _ in (
        served[0].call("POST", INFER, body, {"Inference-Header-Content-Length": length}),
        served[0].post(
            data.draw(st.sampled_from(["/predict", "/predict?explain", INFER])), records
        ),
    ):
        assert status in (200, 400, 413)
