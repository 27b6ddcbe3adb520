"""The model server. It only reads the registry, and needs neither Java nor Kafka."""
