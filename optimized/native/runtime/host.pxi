# What the processor and the OpenMP runtime offer.

cdef extern from * nogil:
    """
    #include <unistd.h>
    #ifdef _OPENMP
    #include <omp.h>
    #define team_barrier() _Pragma("omp barrier")
    #else
    #define team_barrier()
    #define omp_get_num_threads() 1
    #define omp_get_max_threads() 1
    #define omp_get_num_procs() 1
    #endif
    #ifdef __x86_64__
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))
    #ifdef _SC_LEVEL2_CACHE_SIZE
    #define LEVEL2_CACHE sysconf(_SC_LEVEL2_CACHE_SIZE)
    #else
    #define LEVEL2_CACHE 0
    #endif
    """
    void team_barrier()
    int omp_get_num_threads()
    int omp_get_max_threads()
    int omp_get_num_procs()
    bint HAS_AVX2
    bint HAS_AVX512
    long LEVEL2_CACHE

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil, void (*)() noexcept nogil)

cdef bint forked = False
cdef bint count_is_set = getenv("OMP_NUM_THREADS") != NULL


cdef void note_fork() noexcept nogil:
    # GNU OpenMP's threads do not survive a fork, and the child would wait for them for ever.
    global forked
    forked = True


pthread_atfork(NULL, NULL, note_fork)


cpdef int default_threads() noexcept:
    """OpenMP's own count, which threadpoolctl sets; the CPU affinity of the moment caps it."""
    cdef int count = omp_get_max_threads()
    return count if count_is_set or count == 1 else min(count, omp_get_num_procs())


def cpu_features():
    return {"avx2": HAS_AVX2 != 0, "avx512": HAS_AVX512 != 0}


def level2_cache():
    """In bytes, or 0 where the system does not say."""
    return max(LEVEL2_CACHE, 0)
