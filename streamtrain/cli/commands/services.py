"""The commands that run a part of the loop."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import structlog
import typer

from streamtrain.cli.options import (
    ConfigPath,
    DataPath,
    DecimalComma,
    EventPaths,
    FileEncoding,
    LabelEnvelope,
    LabelPaths,
    MaxRejected,
    RecordEnvelope,
    ThousandsComma,
)
from streamtrain.cli.output import say
from streamtrain.cli.signals import interrupt_once, stop_event
from streamtrain.config.loading import load_config
from streamtrain.config.settings import MAX_REJECTED_SHARE

commands = typer.Typer()
log = structlog.get_logger()


@commands.command()
def demo(
    folder: Annotated[
        Path | None,
        typer.Option(
            "--dir", help="The folder for its files.", show_default="a new temporary folder"
        ),
    ] = None,
) -> None:
    """Run Kafka, the trainer and a server on simulated payments, for a few minutes."""
    from streamtrain.demo.run import run_demo

    interrupt_once()
    run_demo(folder)


@commands.command()
def simulate(
    config_path: ConfigPath,
    rate: Annotated[int, typer.Option(min=1, max=10_000, help="Payments a second.")] = 200,
    server: Annotated[
        str | None,
        typer.Option(help="A server's host:port, to score each payment before it is sent."),
    ] = None,
) -> None:
    """Send made-up payments and fraud labels to Kafka in real time, until stopped.

    A trainer that reads those topics learns them, so use it only on a test deployment.
    """
    stop, config = stop_event(), load_config(config_path)
    from streamtrain.demo import realtime

    realtime.simulate(config, rate, server, stop)


@commands.command()
def jars(
    msk: Annotated[
        bool, typer.Option("--msk", help="Also download the jar for Amazon MSK's IAM sign-in.")
    ] = False,
) -> None:
    """Download the jars for Spark and Kafka now, so that other commands work offline."""
    from connectors.cache import cache_dir
    from connectors.jars import ensure_jars
    from connectors.java import find_java

    find_java()
    count = len(ensure_jars("spark") + ensure_jars("broker") + (ensure_jars("msk") if msk else []))
    say(f"{count} jars are ready in {cache_dir()}")


@commands.command()
def broker(
    folder: Annotated[Path, typer.Option("--dir", help="The folder for Kafka's data.")] = Path(
        "kafka-data"
    ),
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The port to listen on, at 127.0.0.1.")
    ] = 9092,
) -> None:
    """Run a single-node Apache Kafka in the foreground, for trying things out."""
    from connectors.kafka.broker import embedded_broker

    interrupt_once()
    log.info("starting Kafka", dir=str(folder))
    with suppress(KeyboardInterrupt), embedded_broker(folder, port) as kafka:
        say(f"Kafka is ready at {kafka.address}")
        while True:
            time.sleep(0.5)
            kafka.raise_if_dead()


@commands.command()
def produce(
    path: DataPath,
    config_path: ConfigPath,
    rate: Annotated[
        float | None,
        typer.Option(
            min=0.001, help="The most records to send in a second.", show_default="no limit"
        ),
    ] = None,
    partitions: Annotated[
        int | None,
        typer.Option(
            min=1, help="Partitions for a topic that must be created.", show_default="the broker's"
        ),
    ] = None,
    encoding: FileEncoding = "utf-8",
    decimal_comma: DecimalComma = False,
    max_rejected: MaxRejected = MAX_REJECTED_SHARE,
    labels: LabelPaths = None,
    events: EventPaths = None,
    envelope: RecordEnvelope = None,
    label_envelope: LabelEnvelope = None,
    thousands_comma: ThousandsComma = False,
) -> None:
    """Send a file's payments, labels and events to the config's topics, in time order."""
    from streamtrain.ingest.produce import produce_file
    from streamtrain.records.files.options import FileOptions, named_paths
    from streamtrain.records.schema import Schema

    config = load_config(config_path)
    kafka = config.require_kafka()
    options = FileOptions(
        encoding, decimal_comma, thousands_comma, max_rejected, envelope, label_envelope
    )
    records = options.records(
        path, Schema.of(config), named_paths(labels), events=named_paths(events)
    )
    produced = produce_file(records, config, rate, partitions)
    say(
        f"Sent {produced.sent:,} records to {kafka.topic}. Of the file's rows, "
        f"{records.rejected:,} are invalid and {produced.unlabelled:,} have no label"
    )
    for topic, count in produced.labels.items():
        say(f"Sent {count:,} labels to {topic}")
    for topic, count in produced.events.items():
        say(f"Sent {count:,} events to {topic}")
    for rejection in (
        each for file in (records, *records.events) for each in file.first_rejections
    ):
        say(f"  {rejection}")
    if produced.label_file:
        say(*produced.label_file.lines())


@commands.command()
def train(
    config_path: ConfigPath,
    once: Annotated[
        bool, typer.Option("--once", help="Learn from what is in Kafka now, then exit.")
    ] = False,
) -> None:
    """Run the trainer, a Spark job that reads Kafka and updates the model for each window."""
    stop, config = stop_event(), load_config(config_path)
    from streamtrain.trainer.process import run_training_job

    run_training_job(config, stop, once)


@commands.command()
def serve(config_path: ConfigPath) -> None:
    """Score payments over HTTP with the live version, and switch to each new one."""
    stop, config = stop_event(), load_config(config_path)
    from connectors.memory import do_without_pandas

    do_without_pandas()
    from streamtrain.serving.server import run_server

    run_server(config, stop)
