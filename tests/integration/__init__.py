"""The worker on real Kafka and Redis."""
