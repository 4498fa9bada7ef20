"""Running a kernel where it can do no harm: in a reused child process, on operands against guard pages.

`child`, `channel` and `serve` run any function in another process. `sandbox` uses them for a backend, whose
calls `harness` and `memory` make on the other side. `pool` uses them to spread a run over the cores.
"""
