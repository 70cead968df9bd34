"""Connections to Kafka and Redis: settings, security, topics, and failures told in an operator's words."""
