"""The benchmark suite: its rows, who runs them, and how they are timed."""
