// CUDA loads this library in cuInit. It runs bootstrap.py in the process's own Python, or in one
// that it starts. Python's functions are found by name, so one build serves every version.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define PYTHON(result, name) ((result (*)(void *, void *))dlsym(RTLD_DEFAULT, name))
#define GRACE_SECONDS 5
#define START                                                                                     \
    "exec(__import__('pathlib').Path(__import__('os').environ['NEUTRINO_BOOTSTRAP']).read_bytes()" \
    ", globals()) or start()"
#define FINISH "__import__('sys').modules['neutrino_lab.engine.whole_process'].finish()"

extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

static pid_t owner;
static sem_t dying;
static volatile sig_atomic_t fatal_signal;
// Looked up beforehand, as a signal handler must not.
static int (*is_initialized)(void), (*holds_gil)(void), (*call_soon)(int (*)(void *), void *);

static int raise_held(void *error) {
    void (*restore)(void *, void *, void *) = dlsym(RTLD_DEFAULT, "PyErr_Restore");
    restore(((void **)error)[0], ((void **)error)[1], ((void **)error)[2]);
    return -1;
}

// KeyboardInterrupt and SystemExit come from the program's signal handlers, and go back to it.
static void pass_on_error(void) {
    static void *error[3];
    void (*fetch)(void **, void **, void **) = dlsym(RTLD_DEFAULT, "PyErr_Fetch");
    void **ordinary = dlsym(RTLD_DEFAULT, "PyExc_Exception");
    if (PYTHON(int, "PyErr_ExceptionMatches")(*ordinary, 0)) {
        PYTHON(void, "PyErr_WriteUnraisable")(0, 0);
    } else {
        fetch(&error[0], &error[1], &error[2]);
        PYTHON(int, "Py_AddPendingCall")(raise_held, error);
    }
}

// In a namespace of its own, as __main__ is the program's. Returns whether the value is true.
static int evaluate(const char *expression) {
    void *(*run)(const char *, int, void *, void *) = dlsym(RTLD_DEFAULT, "PyRun_String");
    const int eval_input = 258;
    long state = PYTHON(int, "PyGILState_Ensure")(0, 0);
    void *names = PYTHON(void *, "PyDict_New")(0, 0);
    void *value = run(expression, eval_input, names, names);
    int is_true = value && PYTHON(int, "PyObject_IsTrue")(value, 0);
    PYTHON(void, "Py_DecRef")(value, 0);
    PYTHON(void, "Py_DecRef")(names, 0);
    if (!value) pass_on_error();
    PYTHON(void, "PyGILState_Release")((void *)state, 0);
    return is_true;
}

static int has_python(void) {
    return dlsym(RTLD_DEFAULT, "Py_IsInitialized") && PYTHON(int, "Py_IsInitialized")(0, 0);
}

static int refuse(const char *cause, const char *remedy) {
    fprintf(stderr, "[error] Process %d runs unprobed. %s. %s\n", getpid(), cause, remedy);
    return 0;
}

// The program keeps its own locale, and its own action for Ctrl-C.
static int start_python(void) {
    if (dlsym(RTLD_DEFAULT, "Py_IsInitialized"))
        return refuse("Its own Python has not started", "Start that before CUDA.");
    if (!dlopen(getenv("NEUTRINO_LIBPYTHON"), RTLD_NOW | RTLD_GLOBAL))
        return refuse(dlerror(), "Native programs need libpython: run neutrino doctor.");
    char *locale = strdup(setlocale(LC_CTYPE, NULL));
    void *program = PYTHON(void *, "Py_DecodeLocale")(getenv("NEUTRINO_PYTHON"), 0);
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    PYTHON(void, "Py_SetProgramName")(program, 0);
    PYTHON(void, "Py_InitializeEx")(0, 0);
    evaluate("(signal := __import__('signal')).signal(signal.SIGINT, signal.SIG_DFL)");
    sigaction(SIGINT, &interrupt, NULL);
    PYTHON(void *, "PyEval_SaveThread")(0, 0);
    setlocale(LC_CTYPE, locale);
    free(locale);
    return 1;
}

static void finish(void) {
    if (getpid() == owner && has_python()) evaluate(FINISH);
}

static void finish_with_thread(void *unused) { finish(); }

static int stand_still(void *release_gil) {
    if (release_gil) PYTHON(void *, "PyEval_SaveThread")(0, 0);
    while (pause()) continue;
    return 0;
}

// The main thread goes no further than it must to leave the GIL. Finishing may need any other.
static void on_fatal_signal(int number) {
    if (getpid() != owner) {
        signal(number, SIG_DFL);
        raise(number);
    } else if (!fatal_signal) {
        fatal_signal = number;
        sem_post(&dying);
        if (syscall(SYS_gettid) != owner) return;
        if (is_initialized() && holds_gil()) call_soon(stand_still, &dying);
        else stand_still(NULL);
    }
}

static void *finish_on_thread(void *unused) {
    finish();
    return NULL;
}

// The thread that stands still may hold a lock that finishing needs, hence the deadline.
static void *await_fatal_signal(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    while (sem_wait(&dying)) continue;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += GRACE_SECONDS;
    pthread_t thread;
    if (!pthread_create(&thread, NULL, finish_on_thread, NULL))
        pthread_timedjoin_np(thread, NULL, &deadline);
    signal(fatal_signal, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &all, NULL);
    raise(fatal_signal);
    return NULL;
}

// A pool ends its workers by SIGTERM, right after their last launch.
static void finish_before_signals(void) {
    const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    struct sigaction ours = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESTART}, present;
    pthread_t thread;
    is_initialized = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    holds_gil = dlsym(RTLD_DEFAULT, "PyGILState_Check");
    call_soon = dlsym(RTLD_DEFAULT, "Py_AddPendingCall");
    if (sem_init(&dying, 0, 0) || pthread_create(&thread, NULL, await_fatal_signal, NULL)) return;
    for (int i = 0; i < 3; i++)
        if (!sigaction(numbers[i], NULL, &present) && present.sa_handler == SIG_DFL)
            sigaction(numbers[i], &ours, NULL);
}

int InitializeInjection(void) {
    if (!getenv("NEUTRINO_BOOTSTRAP") || !(has_python() || start_python()) || !evaluate(START))
        return 1;
    owner = getpid();
    finish_before_signals();
    atexit(finish);
    // This runs sooner than atexit, before the destructors of the libraries that finishing uses.
    if (syscall(SYS_gettid) == owner)
        __cxa_thread_atexit_impl(finish_with_thread, NULL, &__dso_handle);
    return 1;
}
