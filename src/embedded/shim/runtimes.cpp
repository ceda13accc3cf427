#include "runtimes.hpp"

#include <dlfcn.h>
#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdint>
#include <cstdio>

namespace procpool::worker::shim::runtimes {
namespace {

// A function of the program's. It is looked up in the template, to spare each fork the search.
template <class Signature> struct Function {
    Signature* call = nullptr;

    bool find(const char* name) {
        call = reinterpret_cast<Signature*>(::dlsym(RTLD_DEFAULT, name));
        return call != nullptr;
    }
};

template <class Result, class... Arguments> Result call(const char* name, Arguments... arguments) {
    Function<Result(Arguments...)> function;
    return function.find(name) ? function.call(arguments...) : Result();
}

// ---- Python. The template holds the interpreter's lock for good, and each fork lets go of it.

// Without gc.freeze, the collector writes to every object, and so copies the heap. The module
// `random` seeds itself anew after a fork, but numpy does not.
constexpr const char* python_source = R"(
import gc, os, sys

def renew(directory):
    if directory:
        inherited = os.environ.get("TMPDIR")
        os.environb[b"TMPDIR"] = directory
        tempfile = sys.modules.get("tempfile")
        if getattr(tempfile, "tempdir", None) == inherited is not None:
            tempfile.tempdir = None
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()

gc.freeze()
)";

struct {
    bool present = false;
    int lock_state = 0;
    void* renew = nullptr;
    Function<void()> before_fork, after_fork_in_parent, after_fork_in_child;
    Function<void*(void*, const char*, ...)> call_function;
    Function<void(int)> release_lock;
} python;

void freeze_python() {
    python.present = call<int>("Py_IsInitialized") != 0 &&
                     python.before_fork.find("PyOS_BeforeFork") &&
                     python.after_fork_in_parent.find("PyOS_AfterFork_Parent") &&
                     python.after_fork_in_child.find("PyOS_AfterFork_Child") &&
                     python.call_function.find("PyObject_CallFunction") &&
                     python.release_lock.find("PyGILState_Release");
    if (!python.present) return;
    python.lock_state = call<int>("PyGILState_Ensure");
    constexpr int file_input = 257;
    void* names = call<void*>("PyDict_New");
    if (call<void*>("PyRun_String", python_source, file_input, names, names) == nullptr) {
        call<void>("PyErr_Print");
        ::_exit(1);
    }
    python.renew = call<void*>("PyDict_GetItemString", names, "renew");
}

void renew_python(const char* temp_directory) {
    python.after_fork_in_child.call();
    if (python.call_function.call(python.renew, "y", temp_directory) == nullptr) {
        call<void>("PyErr_Print");
        ::_exit(1);
    }
    python.release_lock.call(python.lock_state);
}

// ---- Ruby. It must do each fork itself: nothing that it exports restarts its timers.

bool ruby_present = false;

// The source must give an Integer. -1 if it raised an exception.
long run_ruby(const char* source) {
    struct Job {
        const char* source;
        long result;
    } job{source, -1};
    void* (*const run)(void*) = [](void* argument) -> void* {
        auto& [text, result] = *static_cast<Job*>(argument);
        int raised = 0;
        const auto value = call<std::uintptr_t>("rb_eval_string_protect", text, &raised);
        if (raised == 0) result = call<long>("rb_num2long", value);
        return nullptr;
    };
    const bool locked = call<int>("ruby_thread_has_gvl_p") != 0;
    locked ? run(&job) : call<void*>("rb_thread_call_with_gvl", run, &job);
    return job.result;
}

void freeze_ruby() {
    ruby_present = call<int>("ruby_native_thread_p") != 0;
    // Its fork would flush these too, but when the supervisor no longer keeps what comes.
    if (ruby_present) run_ruby("$stdout.flush; $stderr.flush; 0");
}

// ---- Perl. It has a copy of the environment, and a generator that loading may have seeded.

void* perl = nullptr;

void freeze_perl() {
    void* const* current = static_cast<void**>(::dlsym(RTLD_DEFAULT, "PL_curinterp"));
    if (current != nullptr) perl = *current;
}

void run_perl(const char* source) {
    // Only a Perl that was built for threads is told which interpreter is meant.
    const bool threaded = ::dlsym(RTLD_DEFAULT, "PL_thr_key") != nullptr;
    const auto ask = [&](const char* name, auto... arguments) {
        threaded ? call<void>(name, perl, arguments...) : call<void>(name, arguments...);
    };
    // Without a scope of its own, what it leaves to be undone would end the program's loop.
    ask("Perl_push_scope");
    ask("Perl_eval_pv", source, 0);
    ask("Perl_pop_scope");
}

void renew_perl(const char* temp_directory) {
    run_perl("CORE::srand()");
    if (temp_directory == nullptr) return;
    // In hexadecimal, so that no character of the path is taken for code.
    std::array<char, 2 * PATH_MAX + 64> source{};
    char* end = source.data() + std::sprintf(source.data(), "$ENV{TMPDIR} = pack 'H*', '");
    for (const char* byte = temp_directory; *byte != '\0'; ++byte) {
        end += std::sprintf(end, "%02x", static_cast<unsigned char>(*byte));
    }
    *end = '\'';
    run_perl(source.data());
}

// ---- PHP

Function<void(std::uint32_t)> seed_php;

void renew_php() {
    std::uint32_t seed = 0;
    if (::getrandom(&seed, sizeof seed, 0) > 0) seed_php.call(seed);
}

}  // namespace

void freeze() {
    freeze_python();
    freeze_ruby();
    freeze_perl();
    seed_php.find("php_mt_srand");
}

void before_fork() {
    if (python.present) python.before_fork.call();
}

pid_t fork() {
    return ruby_present ? static_cast<pid_t>(run_ruby("::Process.fork || 0")) : ::fork();
}

bool does_own_forks() { return ruby_present; }

void after_fork_in_template() {
    if (python.present) python.after_fork_in_parent.call();
}

void after_fork_in_worker(const char* temp_directory) {
    if (python.present) renew_python(temp_directory);
    if (perl != nullptr) renew_perl(temp_directory);
    if (seed_php.call != nullptr) renew_php();
}

}  // namespace procpool::worker::shim::runtimes
