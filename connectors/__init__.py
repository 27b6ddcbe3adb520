"""Outside systems: Kafka, Spark, Java and object storage."""
