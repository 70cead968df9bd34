"""Checks the promises from outside, by what the topics and Redis hold once the workers have stopped.

`promises.check` is pure, so the simulation and the chaos run are judged alike. Hashes, bookings and locks are worked
out here from plain JSON. The product's code is used only to tell valid requests, to open snapshots, and to replay.
"""
