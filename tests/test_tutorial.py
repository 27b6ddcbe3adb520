"""The tutorial's commands, run as they are written but for their addresses."""

import json
import os
import re

from connectors.ports import free_port
from connectors.processes import child_process
from tests.commands import PATH
from tests.manual import blocks


def test_tutorial_goes_from_three_files_to_a_stopped_attack(tmp_path):
    kafka, server = free_port(), free_port()
    script = "".join(blocks("docs/tutorial.md", "sh")).replace(":8080", f":{server}")
    script = script.replace("streamtrain broker", f"streamtrain broker --port {kafka}")
    environment = os.environ | {
        "PATH": PATH,
        "STREAMTRAIN_KAFKA__BOOTSTRAP_SERVERS": f"127.0.0.1:{kafka}",
        "STREAMTRAIN_SERVING__PORT": str(server),
        "STREAMTRAIN_METRICS__PORT": "0",
    }
    command = [
        "bash",
        "-ec",
        f"trap 'kill $(jobs -p); wait' ERR; cd \"$0\"; {script}wait",
        tmp_path,
    ]
    with child_process(command, tmp_path / "log", 5, environment) as shell:
        exit_code = shell.wait(600)
    said = (tmp_path / "log").read_text()
    assert exit_code == 0, said
    assert "Choose incremental" in (tmp_path / "backtest.html").read_text()
    assert re.search(r"^surge +one terminal .* such as b23-59-", said, re.MULTILINE)
    before, after = map(json.loads, re.findall(r'\{"score".*?\}', said))
    assert (before["version"] > 10, before["score"] < 0.1, "action" in before) == (
        True,
        True,
        False,
    )
    assert after == before | {"flagged": True, "action": "block", "decided_by": "list:terminal"}
    assert re.search(r"^held windows +-$", said, re.MULTILINE)
    assert re.search(r"^terminal.declines_1h +complete from 2025-03-01T01:00", said, re.MULTILINE)
    report = (tmp_path / "report.html").read_text()
    assert "b23-59-" in report
    assert "A surge is going on" not in report
