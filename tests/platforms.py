"""What has no wheels everywhere. It goes by the platform, so a failed install is no skip."""

import platform
import sys

import pytest

HAS_ONNX_RUNTIME = sys.version_info < (3, 15) and (sys.platform, platform.machine()) != (
    "darwin",
    "x86_64",
)

needs_wheels = pytest.mark.skipif(
    not HAS_ONNX_RUNTIME, reason="ONNX Runtime, tritonclient and kserve have no wheels here"
)
