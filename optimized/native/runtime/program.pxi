# Runs a schedule's steps in one OpenMP team.

cdef enum:
    HELPED = 7

cdef struct Step:
    Kernel kernel
    Job job
    const Task* tasks
    const i64* shares  # share i is tasks[shares[i]:shares[i + 1]]
    bint waits
    int counters  # where any thread may run any task, the first of the shares' counters; otherwise -1

cdef struct Counter:  # of the tasks taken from one share, alone on its cache line
    i64 taken[8]

cdef extern from * nogil:
    """
    #define take_number(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    """
    i64 take_number(i64*)


cdef void* allocate(size_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(max(count, 1), size)
    if memory == NULL:
        raise MemoryError
    return memory


cdef class Workspace:
    """The scratch of one call at a time: each thread's bins, and one buffer that they share."""

    cdef Scratch* threads
    cdef int count
    cdef Bin shared
    cdef Bin counters
    cdef int granted

    def __cinit__(self, int count):
        self.threads = <Scratch*>allocate(count, sizeof(Scratch))
        self.count = count

    def __dealloc__(self):
        cdef int thread, bin
        for thread in range(self.count):
            for bin in range(BINS):
                free(self.threads[thread].bins[bin].data)
        free(self.shared.data)
        free(self.counters.data)
        PyMem_Free(self.threads)

    cdef i64 size(self) noexcept:
        cdef i64 total = self.shared.size + self.counters.size
        cdef int thread, bin
        for thread in range(self.count):
            for bin in range(BINS):
                total += self.threads[thread].bins[bin].size
        return total


cdef void run_share(const Step* step, int share, Counter* counters, Scratch* scratch) noexcept nogil:
    cdef i64 task
    if setjmp(scratch.escape):
        scratch.out_of_memory = True
        return
    if step.counters < 0:
        for task in range(step.shares[share], step.shares[share + 1]):
            step.kernel(&step.job, &step.tasks[task], scratch)
        return
    while True:
        task = step.shares[share] + take_number(counters[step.counters + share].taken)
        if task >= step.shares[share + 1]:
            return
        step.kernel(&step.job, &step.tasks[task], scratch)


cdef void run_steps(
    const Step* steps, int count, int shares, int thread, int team, Counter* counters, Scratch* scratch
) noexcept nogil:
    """A team smaller than planned runs the same shares, so the bits do not depend on what OpenMP grants."""
    cdef int step, share, other
    cdef FloatControl control = use_ieee_defaults()
    for step in range(count):
        if steps[step].waits and team > 1:
            team_barrier()
        share = thread
        while share < shares:
            run_share(&steps[step], share, counters, scratch)
            share += team
        # Cores differ in speed, and other programs use them too, so whoever is done helps the next few.
        for other in range(1, min(shares, HELPED + 1) if steps[step].counters >= 0 else 0):
            run_share(&steps[step], (thread + other) % shares, counters, scratch)
    restore_float_control(control)


cdef int run_team(
    const Step* steps, int count, int threads, bint alone, Counter* counters, Scratch* scratch
) noexcept nogil:
    """Returns the size of the team that ran."""
    cdef int granted[1]
    if alone or threads == 1 or team_is_lost:
        run_steps(steps, count, threads, 0, 1, counters, scratch)
        return 1
    with parallel(num_threads=threads):
        if threadid() == 0:
            granted[0] = omp_get_num_threads()
        run_steps(steps, count, threads, threadid(), omp_get_num_threads(), counters, scratch + threadid())
    return granted[0]


cdef class Program:
    cdef Step* steps
    cdef int count
    cdef readonly int threads
    cdef bint alone
    cdef int counter_count
    cdef list tables

    def __cinit__(self, steps, int threads, bint alone):
        """Each step is (kernel address, job, task table, share bounds, waits, any thread may help)."""
        cdef cnp.ndarray tasks, shares
        self.steps = <Step*>allocate(len(steps), sizeof(Step))
        self.threads, self.alone, self.tables = threads, alone, []
        for kernel, job, tasks, shares, waits, pooled in steps:
            self.tables += [tasks, shares]
            self.steps[self.count] = Step(
                <Kernel><address>kernel, job, <Task*>tasks.data, <i64*>shares.data, waits,
                self.counter_count if pooled else -1,
            )
            self.counter_count += threads * pooled
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.steps)

    cdef bint run(self, const address* buffers, Workspace workspace, bint poison) except -1:
        """Returns whether a kernel raised the alarm."""
        cdef Scratch* scratch = workspace.threads
        cdef const Step* steps = self.steps
        cdef int thread, granted, count = self.count, threads = self.threads
        cdef bint alarm = False, alone = self.alone
        for thread in range(self.threads):
            memcpy(scratch[thread].buffers, buffers, sizeof(scratch.buffers))
            scratch[thread].poison = poison
            scratch[thread].alarm, scratch[thread].out_of_memory = False, False
        if not grow(&workspace.counters, self.counter_count * sizeof(Counter), False):
            raise MemoryError
        cdef Counter* counters = <Counter*>memset(
            workspace.counters.data, 0, self.counter_count * sizeof(Counter)
        )
        with nogil:
            granted = run_team(steps, count, threads, alone, counters, scratch)
        workspace.granted = granted
        for thread in range(self.threads):
            if scratch[thread].out_of_memory:
                raise MemoryError("there is no memory for a kernel's scratch")
            alarm |= scratch[thread].alarm
        return alarm
