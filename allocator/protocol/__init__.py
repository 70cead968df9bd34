"""The contract: events, replies and the records that are stored."""
