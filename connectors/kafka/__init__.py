"""Kafka: access, topics, a producer, Avro and an embedded broker."""
