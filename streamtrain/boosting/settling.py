"""The released path of `ParameterWarning`."""

from streamtrain.boosting.compatibility import ParameterWarning

__all__ = ["ParameterWarning"]
