"""Real faults against real workers under load, judged by tests.checker. Run it with scripts/chaos."""
