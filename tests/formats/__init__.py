"""What a worker stored in each format. Every later release must open it, so a released folder never changes."""
