"""What Redis keeps for each partition: the locks, the journal's head and tail, and a snapshot."""
