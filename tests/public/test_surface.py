"""A program written against a release keeps working in every later one."""

import json
import subprocess
from pathlib import Path

import pytest
from pyspark.ml import Pipeline, PipelineModel

from tests.public.surface import signature, surface

HERE = Path(__file__).parent


def test_nothing_that_was_released_has_gone_or_changed_shape():
    released = set((HERE / "released.txt").read_text().splitlines())
    assert sorted(released - surface()) == []


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda rows, share=1, seed=0: None, True),
        (lambda rows, seed=0, share=1: None, False),
        (lambda rows, seed, share=1: None, False),
        (lambda rows, share=2: None, False),
        (lambda data, share=1: None, False),
    ],
)
def test_only_a_new_optional_argument_keeps_a_signature(changed, is_compatible):
    released = set(signature("f", lambda rows, share=1: None))
    assert (released <= set(signature("f", changed))) == is_compatible


def test_pipelines_that_the_first_release_saved_load_score_and_fit(tmp_path, spark):
    subprocess.run(["tar", "xf", HERE / "pipelines-1.tar.xz"], cwd=tmp_path, check=True)
    known = json.loads((tmp_path / "known.json").read_text())
    frame = spark.createDataFrame(known["rows"]).coalesce(1)
    fitted = PipelineModel.load(str(tmp_path / "fitted"))
    refitted = Pipeline.load(str(tmp_path / "unfitted")).fit(frame)

    for model in (fitted, refitted):
        scored = model.transform(frame).collect()
        assert [row.probability[1] for row in scored] == pytest.approx(known["chances"], rel=1e-5)
        assert [row.estimate for row in scored] == pytest.approx(known["estimates"], rel=1e-5)
    classifier = fitted.stages[1]
    assert classifier.summary.history == known["history"]
    assert classifier.layout.categories["shop"].codes == {"a": 0, "b": 1, "c": 2}
    assert refitted.stages[2].get_booster().num_boosted_rounds() == 5
