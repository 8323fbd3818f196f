"""The live dashboard. It reads only Kafka, and writes nothing."""
