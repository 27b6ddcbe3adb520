"""Trainers in processes of their own, which a test can pause and kill."""

import os
import sys
from contextlib import contextmanager

from connectors.processes import child_process
from streamtrain.trainer.status import read_status
from tests.streaming import booster_checksums, commits, wait_until


@contextmanager
def trainer(path, *arguments, module="streamtrain", **environment):
    command = [sys.executable, "-m", module, "train", "-c", path, *arguments]
    with child_process(
        command, path.with_name("train.log"), 60, os.environ | environment
    ) as process:
        yield process


def wait_for_windows(config, count, process):
    wait_until(lambda: len(commits(config)) >= count or process.poll() is not None)
    assert process.poll() is None


def outcome(config):
    windows = [(commit.plan.window, commit.counts, commit.reason) for commit in commits(config)]
    return read_status(config).records, windows, booster_checksums(config)
