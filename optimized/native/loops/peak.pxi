# Yardsticks: what the machine can do at best.

cdef enum:
    PEAK_CHAINS = 12


cdef void spin(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel: PEAK_CHAINS independent multiply-adds for each step along N, with no memory traffic."""
    cdef address result = zeros(scratch, VECTOR)
    cdef vf factor = vload(result)
    cdef vf totals[PEAK_CHAINS]
    cdef i64 _step
    cdef int i
    for i in range(PEAK_CHAINS):
        totals[i] = vsplat(i)
    for _step in range(length(task.span[N])):
        for i in range(PEAK_CHAINS):
            totals[i] = vpin(vfma(totals[i], factor, factor))
    for i in range(PEAK_CHAINS):
        store_sum(FLOAT_WORD, result, totals[i], True)


cdef void copy(const Job* job, const Task* task, Scratch* scratch) noexcept nogil:
    """Kernel: a plain copy."""
    cdef Patch source = patch_of(scratch, &job.source)
    store_region(scratch, &job.target, &source, region_of(task))
