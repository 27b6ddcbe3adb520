"""Outside systems: Kafka, Spark, Java, object storage and data files."""
