"""Runs every path on small problems. test_oclgrind.py starts this under the simulator.

With two arguments, the first is replaced by the second in the kernels' source.
"""

import sys

from kernelgate.optimized import opencl
from kernelgate.optimized.opencl import runtime
from kernelgate.oracle import check_function, make_call
from kernelgate.problems import Conv, Workload, parse_descriptor

SAMPLES = [
    ("g2mb3ic6oc2ih5kh2ph1iw11kw5sw1dw1pw3", "f32", "channels_first"),
    ("g3mb1ic3oc3ih6kh5ph2iw9kw5sw2pw2", "bf16", "channels_last"),
]


def main(fault):
    assert "Oclgrind" in runtime.find_device().name
    if fault:
        source_of = runtime.source_of
        runtime.source_of = lambda *arguments: source_of(*arguments).replace(*fault)
    for op in ("conv_backward_weights", "conv_backward_bias"):
        left = dict(opencl.paths(op))
        for text, dtype, layout in SAMPLES:
            workload = Workload(parse_descriptor(text, Conv)[0], op, dtype, layout)
            arrays, options = make_call(workload)
            arrays[-1][0, 0, 0, 0] = float("inf")  # makes the second kernel sum again
            getattr(opencl, op)(*arrays, **options)
            if fault:
                return
            for name in opencl.paths_for(op, workload.problem, dtype, "strict"):
                if name in left:
                    assert check_function(left.pop(name), workload) is None, name
        assert not left, left


if __name__ == "__main__":
    main(sys.argv[1:])
