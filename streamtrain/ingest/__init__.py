"""From Kafka to landed files."""
