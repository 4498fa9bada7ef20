"""A run of the gate, for the terminal, as JSON and as JUnit XML."""
