"""Runs the streamtrain command as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, "-m", "streamtrain"]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
"""For a shell, so that it finds this environment's streamtrain."""


def streamtrain(*arguments, exit_code=0):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == exit_code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def streamtrain_json(*arguments):
    return json.loads(streamtrain(*arguments, "--json").stdout)
