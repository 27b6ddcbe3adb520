"""A server's links to Kafka. Each has a process of its own, so that no request waits for one."""
