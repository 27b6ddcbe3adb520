"""Keeps MLflow's alias on the live version, after a command that may have changed it."""

from connectors.errors import StreamtrainError
from streamtrain.cli.output import warn
from streamtrain.config.settings import Config


def follow_in_mlflow(config: Config) -> None:
    """The command has done its work by now, so MLflow cannot fail it."""
    if config.mlflow is None:
        return
    from streamtrain.registry.mlflow_mirror import move_alias

    try:
        move_alias(config)
    except StreamtrainError as error:
        warn([f"MLflow's alias `live` was not moved, so it waits for the trainer. {error}"])
