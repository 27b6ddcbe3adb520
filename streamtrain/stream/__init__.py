"""From Kafka to the registry: ingest, the stream clock and the trainer."""
