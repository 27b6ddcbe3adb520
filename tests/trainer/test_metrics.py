import pytest
from prometheus_client import generate_latest

from streamtrain.trainer.heartbeat import Heartbeat
from streamtrain.trainer.metrics import TrainerMetrics
from tests.payments import PER_HOUR, make_config, payments
from tests.rig import Rig
from tests.streaming import (
    commits,
    send,
    train,
)


def test_metrics_report_fits_auc_and_drift(tmp_path, kafka, spark):
    config = make_config(tmp_path, kafka=kafka, name='pay"ments')
    send(config, payments(range(4)))
    metrics = train(config, spark).metrics.registry

    def value(name, **labels):
        return metrics.get_sample_value(f"streamtrain_{name}", {"model": config.name, **labels})

    _, earlier, latest = (commit.quality.auc for commit in commits(config))
    assert value("auc") == latest
    assert value("auc_drift") == pytest.approx(earlier - latest)
    assert value("train_duration_seconds_count", mode="cold") == 1
    assert value("train_duration_seconds_count", mode="warm") == 2
    assert value("model_version") == 3
    assert value("records_total", outcome="landed") == 4 * PER_HOUR
    assert rb'model="pay\"ments"' in generate_latest(metrics)


def test_metrics_have_a_bounded_number_of_segments(tmp_path):
    rig = Rig(
        tmp_path,
        schema={"segments": ["country"]},
        window={"label_delay": "0s"},
        decision={"threshold": 0.1},
    )
    rig.feed(
        [
            r | {"country": 'D"E' if at % 2 else f"c{at % 300}"}
            for at, r in enumerate(payments(range(4)))
        ]
    )
    families = {
        f.name: f.samples for f in TrainerMetrics(rig.config, rig.logs, Heartbeat(60)).collect()
    }
    rows = {sample.labels["value"]: sample.value for sample in families["streamtrain_segment_rows"]}
    assert (len(rows), rows['D"E'], sum(rows.values())) == (21, 300, 600)
    assert len(families["streamtrain_segment_flag_rate"]) == 21
