"""The fast scorer: a booster compiled for ONNX Runtime, and trusted only once it agrees with it."""

import os
from functools import partial

import numpy as np

from streamtrain.boosting.model import Model, Scores
from streamtrain.records.encoding import Matrix
from streamtrain.serving.scoring.forest import CompileError, Forest
from streamtrain.serving.scoring.onnx_graph import INPUT, graph_of
from streamtrain.serving.scoring.pacing import release_gil

# Otherwise it reports its use to its maker. It reads this once, as it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_PROBE_ROWS = 256
_MISSING_SHARE = 0.1


class OnnxScorer:
    """Building one raises CompileError, with the reason, unless it gives the booster's scores."""

    def __init__(self, model: Model) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise CompileError("ONNX Runtime is not built for this Python or machine") from None
        forest = Forest.of(model.booster)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = options.enable_cpu_mem_arena = False
        self._is_multiclass = len(forest.intercepts) > 1
        probes = _probes(forest)
        try:
            providers = ["CPUExecutionProvider"]
            session = onnxruntime.InferenceSession(graph_of(forest), options, providers)
            # Past the Python wrapper, whose checks of our one input slow every request.
            self._run = partial(session._sess.run, [session.get_outputs()[0].name])
            ours = self.score(probes)
        except Exception as error:  # its errors share no root
            raise CompileError(f"ONNX Runtime refused it: {error}") from error
        theirs = model.score(probes)
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-5, atol=1e-7):
            raise CompileError("its scores differ from the booster's")

    def score(self, features: Matrix) -> Scores:
        scores: Scores = self._run({INPUT: features}, None)[0]
        return scores if self._is_multiclass else scores[:, 0]


def _probes(forest: Forest) -> Matrix:
    """Rows of the values that scorers differ on: at a split, just under it, missing, any code."""
    random, splits = np.random.default_rng(0), np.flatnonzero(forest.left >= 0)
    members, codes = forest.set_members
    columns = forest.columns[splits]
    probes = np.zeros((_PROBE_ROWS, forest.features), np.float32)
    release_gil()
    # Splits fall on rows at random, and the last to fall on a cell stays.
    rows = random.integers(_PROBE_ROWS, size=len(splits))
    at = forest.values[splits]
    probes[rows, columns] = np.where(rows % 2, at, np.nextafter(at, np.float32("-inf")))
    release_gil()
    categorical = np.unique(forest.columns[members])
    shape = (_PROBE_ROWS, len(categorical))
    probes[:, categorical] = random.integers(codes.max(initial=0) + 3, size=shape)
    probes[random.random(probes.shape) < _MISSING_SHARE] = probes[0] = np.nan
    release_gil()
    return probes
