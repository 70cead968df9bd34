"""Each module with a `main` gives some of the figures in docs/performance.md."""
