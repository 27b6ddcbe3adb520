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
        typer.Option("--dir", help="Where its files go.", show_default="a new temporary folder"),
    ] = None,
) -> None:
    """Run the whole loop on simulated card payments."""
    from streamtrain.demo.run import run_demo

    interrupt_once()
    run_demo(folder)


@commands.command()
def simulate(
    config_path: ConfigPath,
    rate: Annotated[int, typer.Option(min=1, max=10_000, help="Payments a second.")] = 200,
    server: Annotated[str | None, typer.Option(help="host:port, to score each first.")] = None,
) -> None:
    """Send simulated payments to the config's topics, in real time, until stopped."""
    stop, config = stop_event(), load_config(config_path)
    from streamtrain.demo import realtime

    realtime.simulate(config, rate, server, stop)


@commands.command()
def jars(
    msk: Annotated[bool, typer.Option("--msk", help="Also the one for AWS_MSK_IAM.")] = False,
) -> None:
    """Fetch the jars now, so that other commands start offline."""
    from connectors.cache import cache_dir
    from connectors.jars import ensure_jars
    from connectors.java import find_java

    find_java()
    count = len(ensure_jars("spark") + ensure_jars("broker") + (ensure_jars("msk") if msk else []))
    say(f"{count} jars are ready in {cache_dir()}")


@commands.command()
def broker(
    folder: Annotated[Path, typer.Option("--dir", help="Where topics go.")] = Path("kafka-data"),
    port: Annotated[int, typer.Option(min=1, max=65535, help="Its port, on loopback.")] = 9092,
) -> None:
    """Run a one-node Apache Kafka in the foreground."""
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
        float | None, typer.Option(min=0.001, help="Records a second.", show_default="no limit")
    ] = None,
    partitions: Annotated[
        int | None, typer.Option(min=1, help="For a new topic.", show_default="the broker's")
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
    """Replay a file into the topics, in time order."""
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
        f"Sent {produced.sent:,} records to {kafka.topic}: "
        f"{records.rejected:,} rejected, {produced.unlabelled:,} unlabelled"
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
    """Run the streaming job: land records, and train on each matured window."""
    stop, config = stop_event(), load_config(config_path)
    from streamtrain.trainer.process import run_training_job

    run_training_job(config, stop, once)


@commands.command()
def serve(config_path: ConfigPath) -> None:
    """Serve the live version over HTTP, and swap to each new one."""
    stop, config = stop_event(), load_config(config_path)
    from connectors.memory import do_without_pandas

    do_without_pandas()
    from streamtrain.serving.server import run_server

    run_server(config, stop)
