"""From the command's choices to the rows that run."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from ...problems import PRIMITIVES, Workload
from .families import family_of
from .rows import INTERFACES, BenchRow
from .suite import ALL_THREADS


@dataclass(frozen=True)
class Selection:
    """Empty means all. `threads`, `interface` and `batch_size` change the rows; the rest filter them."""

    ops: Collection[str] = ()
    dtypes: Collection[str] = ()  # "int8" stands for u8 and s8
    families: Collection[str] = ()
    words: Collection[str] = ()  # each must occur in the row's label or name
    threads: Collection[int] = ()
    interface: str | None = None
    batch_size: int | None = None

    def apply(self, rows: Iterable[BenchRow], all_threads: int) -> list[BenchRow]:
        chosen: dict[str, BenchRow] = {}
        for row in rows:
            if self.batch_size is not None and hasattr(row.workload.problem, "batch"):
                problem = replace(row.workload.problem, batch=self.batch_size)
                row = replace(row, workload=replace(row.workload, problem=problem))
            for threads in self.threads or (row.threads or all_threads,):
                settled = replace(row, threads=threads, interface=self.interface or row.interface)
                if self._admits(settled):
                    chosen.setdefault(settled.name, settled)
        return list(chosen.values())

    def _admits(self, row: BenchRow) -> bool:
        dtype = "int8" if row.primitive == "conv_int8" else row.dtype
        op = row.op if row.op in self.ops else row.primitive
        pairs = ((op, self.ops), (dtype, self.dtypes), (row.family, self.families))
        text = f"{row.workload.name} {row.name}"
        return all(not wanted or value in wanted for value, wanted in pairs) and all(
            word in text for word in self.words
        )


def user_rows(workloads: Iterable[Workload], selection: Selection) -> Iterator[BenchRow]:
    """What a problem list leaves open becomes: every op that fits, f32, channels-last, both interfaces."""
    floats = [dtype for dtype in selection.dtypes if dtype != "int8"] or ["f32"]
    for given in workloads:
        ops = (
            [given.op]
            if given.op
            else [op for op, kind in PRIMITIVES.items() if isinstance(given.problem, kind)]
        )
        for op in ops:
            if given.dtype and (op == "conv_int8") != (given.dtype in ("u8", "s8")):
                continue
            for dtype in [given.dtype] if given.dtype else ["u8"] if op == "conv_int8" else floats:
                workload = replace(given, op=op, dtype=dtype, layout=given.layout or "channels_last")
                if op == "max_pool_backward":  # the peers get the forward pass's indices too
                    workload = replace(
                        workload, options=tuple(({"indices": True} | dict(given.options)).items())
                    )
                for interface in INTERFACES:
                    yield BenchRow(workload, family_of(workload), interface, ALL_THREADS)
