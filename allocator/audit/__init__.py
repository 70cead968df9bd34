"""What can be learnt from a journal: whether it replays, why a host was chosen, who held what, and how things stand."""
