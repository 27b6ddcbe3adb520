"""The two engines that fit on Spark: `xgboost4j` and `pyspark`."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xgboost
from pyspark.sql import SparkSession

from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.frames import FEW_VALUES, most_workers
from streamtrain.boosting.engines.limits import (
    DEFAULT_WORKERS,
    check_job,
    jvm_can_continue,
)
from streamtrain.boosting.engines.python_workers import fit_on_python_workers
from streamtrain.boosting.engines.stepwise import StepRunner, StepwiseFit
from streamtrain.boosting.engines.xgboost4j import fit_on_jvm
from streamtrain.boosting.warm_start import inherited, without_names

_JOB_GROUP = "streamtrain-fit"


@dataclass(frozen=True)
class SparkEngine:
    name: str
    spark: SparkSession
    scratch: Path | None = None
    """For a series of fits of rows in memory: makes each one resumable and cancellable."""

    def cancel(self) -> None:
        self.spark.sparkContext.cancelJobGroup(_JOB_GROUP)

    def fit(self, job: FitJob) -> xgboost.Booster:
        if self.scratch:
            self.spark.sparkContext.setJobGroup(_JOB_GROUP, "a fit", interruptOnCancel=True)
            job = _resumable(job, self.scratch)
        check_job(self.name, job)
        if self.name == "pyspark":
            runner = StepRunner(
                self.name, partial(fit_on_python_workers, self.spark), watches=False
            )
        else:
            continues = jvm_can_continue(job.parameters)
            runner = StepRunner(self.name, partial(fit_on_jvm, self.spark), continues=continues)
        return StepwiseFit(runner, job).run()


def _resumable(job: FitJob, scratch: Path) -> FitJob:
    rows, start = job.rows.collect(), None if job.start is None else without_names(job.start)
    usual = 1 if rows.features.size <= FEW_VALUES else DEFAULT_WORKERS
    workers = min(job.parameters.get("num_workers", usual), most_workers(len(rows)))
    parameters = inherited(start) | job.parameters | {"num_workers": workers}
    # Each window has its own seed, so checkpoints under any other are finished with.
    folder = scratch / f"seed-{parameters.get('seed', 0)}"
    for finished in set(scratch.glob("seed-*")) - {folder}:
        shutil.rmtree(finished, ignore_errors=True)
    return FitJob(rows, parameters, start, {}, str(folder), rows.fingerprint())
