"""ONNX Runtime and OpenVINO, through their adapters: one compiled graph per layer, with constant weights."""

from functools import partial
from importlib.metadata import version

import numpy as np

from ....optimized.memory import aligned_empty
from ....oracle.backends import load_backend
from ..jobs import BenchJob, Prepared


class GraphRuntime:
    def __init__(self, name: str) -> None:
        self._adapter = load_backend(name)
        self.VERSION = version(name)

    def prepare(self, job: BenchJob) -> Prepared:
        x, *weights = job.arrays
        order = (0, *range(2, x.ndim), 1) if job.layout == "channels_last" else tuple(range(x.ndim))
        data = aligned_empty(x.transpose(order).shape, x.dtype).transpose(np.argsort(order))
        data[...] = x
        options = {name: value for name, value in job.options.items() if name != "accuracy"}
        if options.get("out_dtype", 0) == x.dtype:
            del options["out_dtype"]
        return Prepared(
            partial(self._adapter.prepare(job.op, data, *weights, threads=job.threads, **options), data)
        )
