"""The released path of `Summary`."""

from streamtrain.boosting.evaluator import Summary

__all__ = ["Summary"]
