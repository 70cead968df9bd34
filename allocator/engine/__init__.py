"""Pure deciding: no I/O, no clock, no unseeded randomness."""
