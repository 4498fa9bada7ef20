"""The tolerance model: which values each output may take. docs/tolerance-model.md derives it.

A `Bound` gives one call's admissible values, and `judge` compares a result with them. `multilinear` has the
radius of a sum, `epilogue` pushes it through the post-ops and the rounding, and a contract widens any step.
"""
