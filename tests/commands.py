"""Runs the streamtrain command as a user would."""

import json
import subprocess
import sys

COMMAND = [sys.executable, "-m", "streamtrain"]


def streamtrain(*arguments, exit_code=0):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == exit_code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def streamtrain_json(*arguments):
    return json.loads(streamtrain(*arguments, "--json").stdout)
