"""The estimators as PySpark users meet them."""

import math
import zipfile

import numpy as np
import pytest
import xgboost
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator, RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as sql

from streamtrain import XGBoostClassifier, XGBoostRegressor
from streamtrain.boosting.parameters import BOOSTER_PARAMETERS, booster_parameters, check_parameters
from streamtrain.boosting.settling import ParameterWarning
from streamtrain.errors import ConfigError, FitError
from tests.manual import blocks
from tests.matrices import as_frame, training_rows
from tests.payments import payments

ROWS = training_rows(seed=1)
ODD_NAME = "km.from `home`"
COLUMNS = ["amount", "merchant", "online", ODD_NAME]


@pytest.fixture(scope="module")
def frame(spark):
    return as_frame(spark, ROWS)


@pytest.fixture(scope="module")
def table(spark):
    rows = [
        (r["amount"], r["merchant"], r["online"], r["km_from_home"], r["fraud"])
        for r in payments([0], 4000)
    ]
    return (
        spark.createDataFrame(rows, "a double, m string, o boolean, k double, label int")
        .toDF(*COLUMNS, "label")
        .cache()
    )


def margins(model, rows=ROWS):
    return model.get_booster().inplace_predict(rows.features, predict_type="margin")


def scores(model, data):
    return [row.probability[1] for row in model.transform(data).collect()]


def native(parameters, rounds=4, **more):
    matrix = xgboost.DMatrix(ROWS.features, ROWS.labels, **more)
    booster = xgboost.train(
        {"objective": "binary:logistic", "nthread": 1} | parameters, matrix, rounds
    )
    return booster.inplace_predict(ROWS.features, predict_type="margin")


@pytest.mark.parametrize("engine", ["xgboost4j", "pyspark", "local"])
def test_one_worker_equals_single_machine_xgboost(frame, engine):
    given = {"eta": 0.2, "max_bin": 32, "alpha": 1, "monotone_constraints": "(0,0,1,0)"}
    given |= {"interaction_constraints": "[[0, 1], [2, 3]]", "scale_pos_weight": 2}
    model = XGBoostClassifier(given, num_round=4, engine=engine).fit(frame)
    np.testing.assert_allclose(margins(model), native(given), atol=1e-5)


def test_jvm_takes_every_parameter_that_it_is_not_refused(spark):
    from streamtrain.boosting.engines.limits import _UNKNOWN_TO_THE_JVM

    known = spark._jvm.ml.dmlc.xgboost4j.scala.spark.XGBoostRanker().params()
    assert BOOSTER_PARAMETERS.keys() - {param.name() for param in known} == set(_UNKNOWN_TO_THE_JVM)
    assert booster_parameters(check_parameters({"maxBins": 9, "numRound": 2}), False) == {
        "max_bin": 9
    }


def test_two_workers_are_as_good_as_one_however_the_rows_are_partitioned(spark):
    frame, unseen = as_frame(spark, training_rows(seed=1, count=20_000)), training_rows(2, 20_000)

    def auc(data, workers):
        booster = (
            XGBoostClassifier(num_round=10, max_depth=4, num_workers=workers)
            .fit(data)
            .get_booster()
        )
        booster.set_param("eval_metric", "auc")
        return float(booster.eval(xgboost.DMatrix(unseen.features, unseen.labels)).split(":")[1])

    halves = [frame.where(f"label = {label}").coalesce(1) for label in (0, 1)]
    awkward = [
        frame.coalesce(2),
        halves[0].union(halves[1]),
        frame.repartition(9, "label"),
        frame.repartition(2),
    ]
    assert [auc(data, 2) for data in awkward] == pytest.approx([auc(frame, 1)] * 4, abs=0.002)
    with pytest.warns(ParameterWarning, match="too few rows"):
        auc(frame.limit(20), 2)


def test_plain_columns_with_nulls_and_text_are_saved_loaded_and_continued(table, tmp_path):
    estimator = XGBoostClassifier(num_round=4, featuresCol=COLUMNS, missing=float("nan"))
    model = estimator.fit(table)
    gains = model.get_feature_importances("gain")
    assert (list(gains), min(gains["merchant"], gains[ODD_NAME]) > 0) == (COLUMNS, True)
    assert model.get_feature_importances("weight") != model.get_feature_importances("cover")

    model.save(str(tmp_path / "model"))
    assert scores(type(model).load(str(tmp_path / "model")), table) == scores(model, table)
    unseen, absent = (
        table.withColumn("merchant", sql.lit(v).cast("string")) for v in ("new", None)
    )
    assert scores(model, unseen) == scores(model, absent) != scores(model, table)

    estimator.setInitModel(model).save(str(tmp_path / "estimator"))
    later = table.replace("fuel", "airline")
    for loaded in (
        XGBoostClassifier.load(str(tmp_path / "estimator")),
        XGBoostClassifier(num_round=4, init_model=tmp_path / "model"),
    ):
        child = loaded.fit(later)
        codes = model.layout.categories["merchant"].codes
        assert child.layout.categories["merchant"].codes == codes | {"airline": 7}
        assert child.get_booster().num_boosted_rounds() == 8


def test_pipeline_cross_validator_and_param_maps(table, tmp_path):
    assembler = VectorAssembler(inputCols=["amount", "online"], outputCol="features")
    classifier = XGBoostClassifier(num_round=3, engine="local")
    grid = ParamGridBuilder().addGrid(classifier.minChildWeight, [1e6, 1]).build()
    search = CrossValidator(
        estimator=Pipeline(stages=[assembler, classifier]),
        estimatorParamMaps=grid,
        evaluator=BinaryClassificationEvaluator(),
        numFolds=2,
        seed=0,
    ).fit(table)
    assert search.avgMetrics[0] == 0.5 < 0.6 < search.avgMetrics[1]
    search.bestModel.save(str(tmp_path / "best"))
    loaded = PipelineModel.load(str(tmp_path / "best"))
    assert scores(loaded, table) == scores(search.bestModel, table)
    assert list(loaded.stages[1].get_feature_importances()) == ["amount", "online"]

    data = assembler.transform(table)
    models = [
        classifier.fit(data, {classifier.numRound: 1}),
        *classifier.fit(data, [{"n_estimators": 2}, {}]),
    ]
    assert [model.get_booster().num_boosted_rounds() for model in models] == [1, 2, 3]


def test_gaps_in_sparse_vectors_mean_the_same_in_training_and_prediction(spark):
    values = np.where(np.abs(ROWS.features) > 0.5, ROWS.features, 0)
    rows = [
        (Vectors.sparse(4, {at: v for at, v in enumerate(row) if v}), label)
        for row, label in zip(values.tolist(), ROWS.labels.tolist(), strict=True)
    ]
    sparse = spark.createDataFrame(rows, ["features", "label"]).cache()
    for missing, given in (
        (math.nan, {}),
        (0, {"missing": 0}),
        (3, {"missing": 3, "allowNonZeroForMissing": True}),
    ):
        matrix = xgboost.DMatrix(values, ROWS.labels, missing=missing)
        expected = xgboost.train({"objective": "binary:logistic"}, matrix, 3).predict(matrix)
        model = XGBoostClassifier(given, num_round=3).fit(sparse)
        assert scores(model, sparse) == pytest.approx(expected, abs=1e-6)
    with pytest.raises(ConfigError, match="allow_non_zero_for_missing"):
        XGBoostClassifier(missing=3).fit(sparse)


def test_named_columns_for_weights_margins_outputs_and_thresholds(frame):
    data = frame.selectExpr("features AS x", "label AS y", "1 + label AS w", "features[2] AS m")
    outputs = {"predictionCol": "p", "probabilityCol": "chances", "rawPredictionCol": "raw"}
    estimator = XGBoostClassifier(outputs, num_round=4).setFeaturesCol("x").setLabelCol("y")
    model = estimator.setWeightCol("w").setBaseMarginCol("m").setThresholds([0.1, 0.9]).fit(data)
    offsets = {"weight": 1 + ROWS.labels, "base_margin": ROWS.features[:, 2]}
    np.testing.assert_allclose(margins(model), native({}, **offsets), atol=1e-5)
    found = model.transform(data).collect()
    expected = model.get_booster().inplace_predict(
        ROWS.features, predict_type="margin", base_margin=offsets["base_margin"]
    )
    assert [row.raw[1] for row in found] == pytest.approx(expected)
    assert [row.p for row in found] == [float(row.chances[1] > 0.9) for row in found]


@pytest.mark.parametrize("engine", ["xgboost4j", "pyspark"])
def test_early_stopping_drops_the_surplus_trees(spark, frame, engine):
    sets = {"train": frame, "valid": as_frame(spark, training_rows(seed=2))}
    given = {
        "num_round": 500,
        "num_early_stopping_rounds": 3,
        "eval_metric": "auc",
        "num_workers": 2,
    }
    model = XGBoostClassifier(given, engine=engine).setEvalSets(sets).fit(frame)
    (_, train), (_, valid) = model.summary.validationObjectiveHistory
    assert model.get_booster().num_boosted_rounds() == model.summary.best_iteration + 1
    assert model.summary.best_iteration < len(train) <= 50
    measured = BinaryClassificationEvaluator(numBins=0).evaluate(model.transform(sets["valid"]))
    assert measured == pytest.approx(valid[model.summary.best_iteration], abs=1e-5)


@pytest.mark.parametrize(
    "given",
    [
        {"sampling_strategy": "multiIteration", "subsample": 0.5, "sampling_step": 2},
        {
            "default_direction": "right",
            "auto_subsample": True,
            "auto_subsample_ratio": [0.5, 1],
            "sampling_strategy": "allIteration",
        },
    ],
    ids=["multiIteration", "default_direction"],
)
def test_steps_on_the_jvm_equal_those_in_process(frame, given):
    on_jvm, here = (
        XGBoostClassifier(given, num_round=4, engine=e).fit(frame) for e in ("xgboost4j", "local")
    )
    np.testing.assert_allclose(margins(on_jvm), margins(here), atol=1e-5)


def test_multiclass_is_continued_on_pyspark_as_xgboost_would(frame):
    data = frame.withColumn("label", sql.expr("label + int(features[0] > 1)"))
    parent = XGBoostClassifier(num_round=3).fit(data)
    child = XGBoostClassifier(num_round=3, engine="pyspark", init_model=parent).fit(data)
    matrix = xgboost.DMatrix(ROWS.features, ROWS.labels + (ROWS.features[:, 0] > 1))
    expected = xgboost.train({}, matrix, 3, xgb_model=parent.get_booster()).predict(matrix)
    found = child.transform(data).collect()
    np.testing.assert_allclose([row.probability for row in found], expected, atol=1e-5)
    assert [row.prediction for row in found] == expected.argmax(axis=1).tolist()


@pytest.mark.parametrize("engine", ["xgboost4j", "local"])
def test_group_column_ranks(frame, engine):
    data = frame.withColumn("query", sql.expr("concat('q', int(features[2] * 1000) % 40)"))
    ranker = XGBoostRegressor(num_round=5, group_col="query", engine=engine, train_test_ratio=0.7)
    history = ranker.fit(data).summary.history["test"]
    assert [(metric[:4], values[-1] > 0.8) for metric, values in history.items()] == [
        ("ndcg", True)
    ]


JAVA = """
import ml.dmlc.xgboost4j.scala.*;
public class Squared implements ObjectiveTrait, EvalTrait {
  public scala.collection.immutable.List getGradient(float[][] p, DMatrix d) {
    float[] y;
    try { y = d.getLabel(); } catch (Exception e) { throw new RuntimeException(e); }
    float[] g = new float[y.length], h = new float[y.length];
    for (int i = 0; i < y.length; i++) { g[i] = p[i][0] - y[i] - 10; h[i] = 1; }
    java.util.List both = java.util.Arrays.asList(new Object[] {g, h});
    return scala.collection.JavaConverters.asScalaBuffer(both).toList();
  }
  public String getMetric() { return "rows"; }
  public float eval(float[][] p, DMatrix d) { return p.length; }
}
"""


def test_custom_objective_and_metric_as_jvm_objects(spark, frame, tmp_path):
    compiler = spark._jvm.org.codehaus.janino.SimpleCompiler()
    compiler.setParentClassLoader(spark._jvm.Thread.currentThread().getContextClassLoader())
    compiler.cook(JAVA)
    with zipfile.ZipFile(tmp_path / "squared.jar", "w") as jar:
        jar.writestr("Squared.class", bytes(compiler.getBytecodes()["Squared"]))
    spark.sql(f"ADD JAR {tmp_path / 'squared.jar'}")
    squared = spark._jsparkSession.sharedState().jarClassLoader().loadClass("Squared").newInstance()

    given = {"custom_obj": squared, "custom_eval": squared, "objective_type": "regression"}
    model = XGBoostRegressor(given, num_round=20, eval_sets={"all": frame}).fit(frame)
    assert RegressionEvaluator(metricName="mae").evaluate(model.transform(frame)) == pytest.approx(
        10, abs=0.1
    )
    assert model.summary.history["all"]["custom"] == [len(ROWS)] * 20


@pytest.mark.parametrize(
    ("given", "change", "error", "message"),
    [
        ({"objective_type": "regression"}, None, ConfigError, "this estimator's is classification"),
        ({"custom_obj": print}, None, ConfigError, "choose local or pyspark"),
        ({"booster": "dart", "sampling_strategy": "gossStyle"}, None, ConfigError, "DART"),
        ({"max_cat_threshold": 8}, None, ConfigError, "cannot take max_cat_threshold"),
        ({"num_early_stopping_rounds": 3}, None, ConfigError, "set eval_sets"),
        ({"checkpoint_interval": 3}, None, ConfigError, "set checkpoint_path"),
        ({"nthread": 2}, None, ConfigError, "spark.task.cpus"),
        ({"group_col": "label"}, None, ConfigError, "has none"),
        ({}, "NULL", FitError, "no finite label"),
        ({}, "label - 1", FitError, "index them first"),
    ],
)
def test_fit_that_cannot_work_says_what_to_change(frame, given, change, error, message):
    with pytest.raises(error, match=message):
        XGBoostClassifier(given).fit(frame.withColumn("label", sql.expr(change or "label")))


@pytest.mark.usefixtures("spark")
def test_examples_in_the_docs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in blocks("docs/from-scala.md", "python"):
        exec(example.replace('"model"', repr(str(tmp_path / "model"))), names)
    assert names["auc"] > 0.9
    assert (
        names["continued"].get_booster().num_boosted_rounds()
        > names["model"].get_booster().num_boosted_rounds()
    )
