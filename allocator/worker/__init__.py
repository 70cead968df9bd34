"""The service: consumes requests, decides them in batches, commits to Redis and publishes to Kafka."""
