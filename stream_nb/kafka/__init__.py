"""Access to Kafka: the client adapters, topic management and the local broker."""
