"""Real Kafka, Redis and workers on loopback, for tests, scripts and benchmarks. Nothing here needs pytest."""
