"""Lets a read of a mapped file fail, where it would kill the process.

Reading a page of a file that has been cut short, or whose disk has failed, raises SIGBUS. Inside
`survives` the handler jumps out of the read; anywhere else the signal takes its usual course.
"""

cdef extern from * nogil:
    """
    #include <setjmp.h>
    #include <signal.h>

    static _Thread_local sigjmp_buf* volatile way_out;
    static struct sigaction earlier;

    static void on_bus_error(int number, siginfo_t* info, void* context) {
        if (way_out) siglongjmp(*way_out, 1);
        if (earlier.sa_flags & SA_SIGINFO) return earlier.sa_sigaction(number, info, context);
        sigaction(SIGBUS, &earlier, NULL);
        raise(SIGBUS);
    }

    static void install_handler(void) {
        struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_NODEFER};
        static int installed;
        /* A later handler may pass the signal back to ours, so it is not kept to be called. */
        sigaction(SIGBUS, &ours, installed ? NULL : &earlier);
        installed = 1;
    }

    static int run_guarded(void (*read)(void*), void* argument) {
        sigjmp_buf here;
        if (sigsetjmp(here, 0)) return way_out = NULL, 0;
        way_out = &here;
        read(argument);
        return way_out = NULL, 1;
    }
    """
    void install_handler()
    bint run_guarded(Reading, void*)


def install():
    """Before each read, as a library loaded since may have taken the signal for its crash reports.

    It is not done on import, so that a program with no mapped data keeps its signals as they were.
    """
    install_handler()


cdef bint survives(Reading read, void* argument) noexcept nogil:
    """False if `read` met a missing page. It must hold no lock and no allocation."""
    return run_guarded(read, argument)
