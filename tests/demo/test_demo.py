import re
import signal
import subprocess
from contextlib import suppress

import psutil

from connectors.processes import is_alive
from streamtrain.config.loading import load_config
from streamtrain.demo.simulator import CARD_TESTING, simulate_hour
from tests.commands import COMMAND, streamtrain
from tests.console.browsing import Visitor


def run_demo(folder, interrupt_at=None):
    """Its exit code, its output, and every process that it was seen to start."""
    lines, family = [], set()
    with subprocess.Popen(
        [*COMMAND, "demo", "--dir", folder],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as demo:
        for line in demo.stdout:
            lines.append(line)
            with suppress(psutil.NoSuchProcess):
                family.update(psutil.Process(demo.pid).children(recursive=True))
            if interrupt_at and line.startswith(interrupt_at):
                demo.send_signal(signal.SIGINT)
    return demo.returncode, "".join(lines), family


def test_demo_shows_the_auc_fall_and_recover_and_leaves_no_process(tmp_path):
    exit_code, output, family = run_demo(tmp_path)
    assert exit_code == 0, output
    before, lowest, after, frozen = map(float, re.findall(r"0\.\d{3}", output.split("Summary")[1]))
    assert max(lowest, frozen) < 0.7 < 0.9 < min(before, after)
    there, elsewhere = map(float, re.search(r"scores (\S+)% there, and (\S+)%", output).groups())
    assert there > 10 > 1 > elsewhere
    assert int(re.search(r"With no label yet, (\d+) scored", output)[1]) >= 15
    assert int(re.search(r"had counted (\d+) declines", output)[1]) >= 5
    assert "A surge was found: one terminal" in output
    assert "got the action block, by list:terminal" in output
    assert "trained on xgboost4j" in output
    assert "and 0 failed" in output
    assert len(family) >= 4
    assert not any(map(is_alive, family))

    *_, command, address = output.splitlines()
    assert command.endswith(f"streamtrain console -c {tmp_path / 'demo.yaml'}")
    assert address.endswith("open http://127.0.0.1:8090")
    console = Visitor(load_config(tmp_path / "demo.yaml", {}))
    assert "going on blocked" in console.read("/surges")
    assert "Fraud Good" in console.read("/reviews")


def test_ctrl_c_leaves_no_process(tmp_path):
    exit_code, output, family = run_demo(tmp_path, interrupt_at="01:00")
    assert exit_code == 130
    assert "Traceback" not in output
    assert len(family) >= 4
    assert not any(map(is_alive, family))


def test_demo_never_overwrites_a_users_files(tmp_path):
    (tmp_path / "state").mkdir()
    assert "would overwrite" in streamtrain("demo", "--dir", tmp_path, exit_code=2).stderr


def test_simulator_is_seeded_with_rare_fraud_and_missing_values():
    hour = simulate_hour(0, 5000, CARD_TESTING)
    assert hour == simulate_hour(0, 5000, CARD_TESTING) != simulate_hour(0, 5000, CARD_TESTING, 1)
    assert 30 < sum(payment["fraud"] for payment in hour) < 70
    assert any(payment["device_days"] is None for payment in hour)
