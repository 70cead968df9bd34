"""Corners of the protocol, as its pages under docs/ state them, tried in memory."""
