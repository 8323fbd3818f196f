"""State that is stored in Kafka topics: the model log, its snapshots and the pending log."""
