"""The one thread pool.

Numba's own layers kill a forked child or abort when two threads enter, and they change torch's
thread count. Here the caller always works too and takes over whatever a late worker has not
begun, so a busy, forked or oversubscribed pool costs speed and nothing else.

After each of its operations, torch's OpenMP threads spin for milliseconds, and ours would have to
fight them for the cores. So work on torch's tensors borrows those threads.
"""

import ctypes
import operator
import os
import sys

from fastopt.runtime.limits import allowed_cores

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "<stdatomic.h>" nogil:
    ctypedef long long atomic_llong
    long long atomic_load(atomic_llong*)
    void atomic_store(atomic_llong*, long long)
    void atomic_init(atomic_llong*, long long)
    long long atomic_exchange(atomic_llong*, long long)
    long long atomic_fetch_add(atomic_llong*, long long)
    bint atomic_compare_exchange_strong(atomic_llong*, long long*, long long)

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_atfork(void*, void*, void (*)() noexcept nogil)
    int sched_yield()

cdef extern from "pythread.h" nogil:
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_release_lock(PyThread_type_lock)
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)

cdef extern from * nogil:
    """
    #if defined(__x86_64__)
    #include <immintrin.h>
    #define FLUSH_DENORMALS 0x8040
    #define float_mode() _mm_getcsr()
    #define set_float_mode(mode) _mm_setcsr(mode)
    #define relax() _mm_pause()
    #elif defined(__aarch64__)
    #define FLUSH_DENORMALS (1 << 24)
    #define float_mode() ({ unsigned long m; __asm__ volatile("mrs %0, fpcr" : "=r"(m)); m; })
    #define set_float_mode(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode))
    #define relax() __asm__ volatile("yield")
    #else
    #define FLUSH_DENORMALS 0
    #define float_mode() 0
    #define set_float_mode(mode)
    #define relax()
    #endif
    """
    unsigned long FLUSH_DENORMALS
    unsigned long float_mode()
    void set_float_mode(unsigned long)
    void relax()

cdef enum:
    ABSENT, IDLE, POSTED, WORKING, ASLEEP

cdef enum:
    SPIN_MICROSECONDS = 200  # spans the gap between two steps of a tight loop
    SLEEP_MICROSECONDS = 1000000  # then the worker exits

# The padding keeps counters that different threads write on different cache lines.
cdef struct Lane:
    atomic_llong next
    int64_t end
    char padding[112]

cdef struct Worker:
    atomic_llong state
    PyThread_type_lock wake
    Task task
    void* job
    int64_t team
    char padding[88]

cdef Lane lanes[MAX_THREADS]
cdef Worker workers[MAX_THREADS]  # entry 0 stands for the caller
cdef atomic_llong in_use
cdef int thread_limit = 1

ctypedef void (*Parallel)(void (*)(void*) noexcept nogil, void*, unsigned int, unsigned int) noexcept nogil
ctypedef int (*Query)() noexcept nogil

cdef Parallel openmp_parallel = NULL
cdef Query openmp_thread_number = NULL, openmp_max_threads = NULL


cdef double seconds_now() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef void flush_denormals(bint on) noexcept nogil:
    """For a task that must not, to switch it off and on again."""
    set_float_mode(float_mode() | FLUSH_DENORMALS if on else float_mode() & ~FLUSH_DENORMALS)


cdef inline bint swap(atomic_llong* value, long long old, long long new) noexcept nogil:
    return atomic_compare_exchange_strong(value, &old, new)


cdef void drain(Task task, void* job, int64_t own, int64_t team) noexcept nogil:
    """Run one's own lane first, so that the same data meets the same cache at every step."""
    cdef int64_t turn, index
    cdef Lane* lane
    for turn in range(team):
        lane = &lanes[(own + turn) % team]
        while atomic_load(&lane.next) < lane.end:
            index = atomic_fetch_add(&lane.next, 1)
            if index < lane.end:
                task(job, index)


cdef bint await_job(Worker* worker) noexcept nogil:
    """Spin, then sleep, until a job is claimed. False means that the thread should exit."""
    cdef double deadline = seconds_now() + 1e-6 * SPIN_MICROSECONDS
    cdef unsigned int spins = 0
    while not (atomic_load(&worker.state) == POSTED and swap(&worker.state, POSTED, WORKING)):
        relax()
        spins += 1
        if spins % 256 == 0:
            sched_yield()  # on a crowded machine, the caller may be waiting for this very core
        if spins % 64 == 0 and seconds_now() > deadline and swap(&worker.state, IDLE, ASLEEP):
            while not PyThread_acquire_lock_timed(worker.wake, SLEEP_MICROSECONDS, 0):
                if swap(&worker.state, ASLEEP, ABSENT):
                    return False
            deadline = seconds_now() + 1e-6 * SPIN_MICROSECONDS
    return True


cdef void* serve(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    cdef unsigned long mode = float_mode() | FLUSH_DENORMALS
    while await_job(worker):
        if float_mode() != mode:  # leaving a signal's handler by a jump resets it
            set_float_mode(mode)
        drain(worker.task, worker.job, worker - workers, worker.team)
        atomic_store(&worker.state, IDLE)
    return NULL


cdef bint start(Worker* worker) noexcept nogil:
    cdef pthread_t thread
    if worker.wake == NULL:
        worker.wake = PyThread_allocate_lock()
        if worker.wake == NULL:
            return False
        PyThread_acquire_lock_timed(worker.wake, 0, 0)
    if pthread_create(&thread, NULL, serve, worker) != 0:
        return False
    pthread_detach(thread)
    return True


cdef void post(Worker* worker, Task task, void* job, int64_t team) noexcept nogil:
    worker.task, worker.job, worker.team = task, job, team
    cdef long long state = atomic_exchange(&worker.state, POSTED)
    if state == ASLEEP:
        PyThread_release_lock(worker.wake)
    elif state == ABSENT and not start(worker):
        atomic_store(&worker.state, ABSENT)


cdef void recall(Worker* worker) noexcept nogil:
    cdef unsigned int spins = 0
    if atomic_load(&worker.state) == POSTED:
        swap(&worker.state, POSTED, IDLE)
    while atomic_load(&worker.state) == WORKING:
        relax()
        spins += 1
        if spins % 256 == 0:
            sched_yield()  # the worker may be waiting for this very core


cdef void join_in(void* argument) noexcept nogil:
    cdef Worker* call = <Worker*>argument
    cdef int own = openmp_thread_number()
    cdef unsigned long mode = float_mode()
    if own < call.team:
        set_float_mode(mode | FLUSH_DENORMALS)
        drain(call.task, call.job, own, call.team)
        set_float_mode(mode)


cdef void run(Task task, void* job, int64_t count, int64_t threads, bint borrow) noexcept nogil:
    cdef int64_t i, team = min(count, threads, thread_limit)
    cdef unsigned long mode = float_mode()
    cdef bint together = team > 1 and swap(&in_use, 0, 1)
    for i in range(team if together else 0):
        atomic_init(&lanes[i].next, count * i // team)
        lanes[i].end = count * (i + 1) // team
    if together and borrow:
        workers[0].task, workers[0].job, workers[0].team = task, job, team
        openmp_parallel(join_in, &workers[0], 0, 0)  # a smaller team would make it end threads
    elif together:
        for i in range(1, team):
            post(&workers[i], task, job, team)
        set_float_mode(mode | FLUSH_DENORMALS)
        drain(task, job, 0, team)
        for i in range(1, team):
            recall(&workers[i])
    else:
        set_float_mode(mode | FLUSH_DENORMALS)
        for i in range(count):
            task(job, i)
    set_float_mode(mode)
    if together:
        atomic_store(&in_use, 0)


cdef void run_tasks(Task task, void* job, int64_t count, int64_t threads) noexcept nogil:
    """Call task(job, i) for every i below count, on at most `threads` threads.

    Tasks flush denormals to zero: decaying state would otherwise slow a step many times over.
    """
    run(task, job, count, threads, False)


cdef void run_beside_torch(Task task, void* job, int64_t count, int64_t threads) noexcept nogil:
    """`run_tasks`, on torch's threads if `find_torch_threads` found them."""
    if openmp_parallel == NULL:
        run(task, job, count, threads, False)
    else:
        run(task, job, count, min(threads, openmp_max_threads()), True)


def _may_be_forked():
    """Linux flags a process that was forked and has not called exec; see proc_pid_stat(5)."""
    if not os.path.exists("/proc/self/stat"):
        return True
    with open("/proc/self/stat", "rb") as status:
        return bool(int(status.read().rpartition(b")")[2].split()[6]) & 0x40)


def find_torch_threads():
    global openmp_parallel, openmp_thread_number, openmp_max_threads
    names = "GOMP_parallel", "omp_get_thread_num", "omp_get_max_threads"
    library = ctypes.CDLL(sys.modules["torch"]._C.__file__)  # its dependencies are searched too
    # In a forked child, OpenMP would wait for threads that are gone.
    if not _may_be_forked() and all([hasattr(library, name) for name in names]):
        parallel, number, most = [ctypes.cast(library[name], ctypes.c_void_p).value for name in names]
        openmp_thread_number, openmp_max_threads = <Query><size_t>number, <Query><size_t>most
        openmp_parallel = <Parallel><size_t>parallel


cdef void forget_workers() noexcept nogil:
    """A forked child has none of its parent's threads."""
    global openmp_parallel
    cdef int i
    openmp_parallel = NULL
    for i in range(MAX_THREADS):
        atomic_store(&workers[i].state, ABSENT)
        workers[i].wake = NULL
    atomic_store(&in_use, 0)


def get_num_threads():
    """The most threads that one fastopt call uses, the caller's included."""
    return thread_limit


def set_num_threads(count):
    """Limit every later fastopt call in this process to `count` threads."""
    global thread_limit
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be in [1, {MAX_THREADS}], got {count}")
    thread_limit = count


def _default_threads():
    # torchrun and joblib share a machine out through this variable, which may hold a list.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(allowed_cores(), int(asked) if asked.isdecimal() else MAX_THREADS, MAX_THREADS))


set_num_threads(_default_threads())
pthread_atfork(NULL, NULL, forget_workers)
