"""The tolerance model: which values each output may take. docs/tolerance-model.md derives it.

`sums` gives each output's true value and a radius for its accumulation; `admissible` pushes that interval
through the post-ops and the rounding; `judge` compares a result with it. A contract widens any of the steps.
"""
