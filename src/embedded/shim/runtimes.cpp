#include "runtimes.hpp"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "fork_server.hpp"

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

std::uint32_t new_seed() {
    std::uint32_t seed = 0;
    const bool got = ::syscall(SYS_getrandom, &seed, sizeof seed, 0) > 0;  // Not in glibc 2.17.
    return got ? seed : static_cast<std::uint32_t>(::getpid());
}

// Of a file in embedded/runners. Only those that are asked for end up in the shim.
constexpr const char* source_of(std::string_view name) {
    const struct {
        std::string_view name;
        const char* source;
    } scripts[] = {
#include "runners.inc"
    };
    for (const auto& script : scripts) {
        if (script.name == name) return script.source;
    }
    return nullptr;
}

// ---- Python. The template holds the interpreter's lock for good, and each fork lets go of it.

constexpr const char* python_renewal = source_of("renewal.py");

// The program is inside a read of sys.stdin, and has its lock. So its fork hooks get another: a
// multiprocessing.Process begins by closing it.
constexpr const char* python_freezing = R"(
stdin = sys.stdin
if stdin is not None and stdin is sys.__stdin__ and not stdin.closed:
    try:
        sys.stdin = open(stdin.fileno(), closefd=False)
    except (OSError, ValueError):
        pass

def resume(*variables):
    sys.stdin = stdin
    renew(*variables)

prepare()
atexit.register(wind_up)
)";

struct {
    bool present = false;
    int lock_state = 0;
    void* names = nullptr;  // The globals of our code.
    void* resume = nullptr;
    Function<void()> before_fork, after_fork_in_parent, after_fork_in_child;
    Function<void*(void*, const char*, ...)> call_function;
    Function<void(int)> release_lock;
} python;

void run_python(const char* source) {
    constexpr int file_input = 257;
    if (call<void*>("PyRun_String", source, file_input, python.names, python.names) != nullptr)
        return;
    call<void>("PyErr_Print");
    ::_exit(1);
}

void load_python_renewal() {
    if (python.names != nullptr) return;
    python.names = call<void*>("PyDict_New");
    call<int>("PyDict_SetItemString", python.names, "__builtins__",
              call<void*>("PyEval_GetBuiltins"));
    run_python(python_renewal);
    run_python("generators.watch()");
}

// Our audit hook was allocated before Python chose its allocator, and that of -X dev would abort on
// freeing it. Python is exiting, so nothing needs to be freed.
void stop_freeing() {
    struct {
        void *context, *malloc, *calloc, *realloc;
        void (*free)(void*, void*);
    } raw{};
    call<void>("PyMem_GetAllocator", 0, &raw);
    raw.free = [](void*, void*) {};
    call<void>("PyMem_SetAllocator", 0, &raw);
}

// An audit hook is the only way to run code between Python's start and the program's.
int on_python_event(const char* event, void* /*arguments*/, void* /*data*/) {
    if (*event != 'c') return 0;
    constexpr std::string_view run = "cpython.run_";
    if (std::strncmp(event, run.data(), run.size()) == 0) load_python_renewal();
    if (std::strcmp(event, "cpython._PySys_ClearAuditHooks") == 0) stop_freeing();
    return 0;
}

void freeze_python() {
    python.present = call<int>("Py_IsInitialized") != 0 &&
                     python.before_fork.find("PyOS_BeforeFork") &&
                     python.after_fork_in_parent.find("PyOS_AfterFork_Parent") &&
                     python.after_fork_in_child.find("PyOS_AfterFork_Child") &&
                     python.call_function.find("PyObject_CallFunction") &&
                     python.release_lock.find("PyGILState_Release");
    if (!python.present) return;
    python.lock_state = call<int>("PyGILState_Ensure");
    load_python_renewal();  // A program that embeds Python has had no event for it.
    run_python(python_freezing);
    python.resume = call<void*>("PyDict_GetItemString", python.names, "resume");
}

void renew_python(const Variables& own) {
    python.after_fork_in_child.call();
    if (python.call_function.call(python.resume, "yyy", own.temp_directory.value, own.home.value,
                                  own.directory.value) == nullptr) {
        call<void>("PyErr_Print");
        ::_exit(1);
    }
    python.release_lock.call(python.lock_state);
}

// ---- Ruby. It must do each fork itself: nothing that it exports restarts its timers.

constexpr const char* ruby_renewal = source_of("renewal.rb");

bool ruby_serves = false;

using RubyValue = std::uintptr_t;

template <class Work> void with_ruby_lock(Work work) {
    void* (*const run)(void*) = [](void* argument) -> void* {
        (*static_cast<Work*>(argument))();
        return nullptr;
    };
    const bool locked = call<int>("ruby_thread_has_gvl_p") != 0;
    locked ? run(&work) : call<void*>("rb_thread_call_with_gvl", run, &work);
}

// The source must give an Integer. -1 if it raised an exception.
long run_ruby(const char* source) {
    long result = -1;
    with_ruby_lock([&] {
        int raised = 0;
        const auto value = call<RubyValue>("rb_eval_string_protect", source, &raised);
        if (raised == 0) result = call<long>("rb_num2long", value);
    });
    return result;
}

template <void (*step)()> RubyValue ruby_step(RubyValue self) {
    step();
    return self;
}

RubyValue await_order_in_ruby(RubyValue self, RubyValue child) {
    await_order(static_cast<pid_t>(call<long>("rb_num2long", child)));
    return self;
}

void freeze_ruby() {
    if (call<int>("ruby_native_thread_p") == 0) return;
    define_ruby_steps();
    char* source = nullptr;
    if (::asprintf(&source, "::TOPLEVEL_BINDING.eval(<<'END')\n%sEND\n::ProcpoolRenewal.prepare; 0",
                   ruby_renewal) < 0 ||
        run_ruby(source) < 0) {
        ::dprintf(STDERR_FILENO, "this Ruby cannot be prepared for forks\n");
        ::_exit(1);
    }
    std::free(source);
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

void set_in_perl(const Variable& variable) {
    // In hexadecimal, so that no character of the path is taken for code.
    std::array<char, 2 * PATH_MAX + 64> source{};
    char* end =
        source.data() + std::sprintf(source.data(), "$ENV{%s} = pack 'H*', '", variable.name);
    for (const char* byte = variable.value; *byte != '\0'; ++byte) {
        end += std::sprintf(end, "%02x", static_cast<unsigned char>(*byte));
    }
    *end = '\'';
    run_perl(source.data());
}

void renew_perl(const Variables& own) {
    run_perl("CORE::srand()");
    for (const Variable& variable : {own.temp_directory, own.home, own.directory}) {
        if (*variable.value != '\0') set_in_perl(variable);
    }
}

// ---- PHP

Function<void(std::uint32_t)> seed_php;

// ---- R. At its exit it removes its temporary directory, so each fork must make its own.

const char** r_temp_directory = nullptr;

void freeze_r() {
    r_temp_directory = static_cast<const char**>(::dlsym(RTLD_DEFAULT, "R_TempDir"));
    // A program may be linked with R, and not have started it.
    if (r_temp_directory != nullptr && *r_temp_directory == nullptr) r_temp_directory = nullptr;
}

// Not from text: the program may be in the middle of parsing its input.
void call_r(const char* function, int argument) {
    void* name = call<void*>("Rf_install", function);
    void* expression = call<void*>("Rf_lang2", name, call<void*>("Rf_ScalarInteger", argument));
    int raised = 0;
    call<void*>("R_tryEval", call<void*>("Rf_protect", expression),
                *static_cast<void**>(::dlsym(RTLD_DEFAULT, "R_BaseEnv")), &raised);
    call<void>("Rf_unprotect", 1);
}

void renew_r() {
    *r_temp_directory = "";
    call_r("tempdir", 1);  // It finds that the directory is gone, and makes one.
    call_r("set.seed", static_cast<int>(new_seed() >> 1U));
}

// ---- The loop, for every runtime but Ruby

// Returns only in a worker.
void fork_for_orders() {
    for (;;) {
        if (python.present) python.before_fork.call();
        divert_fork();
        const pid_t child = ::fork();
        if (child == 0) return enter_fork();
        const int failure = errno;
        if (python.present) python.after_fork_in_parent.call();
        await_order(child > 0 ? child : -failure);
    }
}

}  // namespace

void watch() { call<int>("PySys_AddAuditHook", on_python_event, nullptr); }

void serve() {
    freeze_python();
    freeze_ruby();
    freeze_perl();
    seed_php.find("php_mt_srand");
    freeze_r();

    if (!ruby_serves) {
        fork_for_orders();
    } else if (run_ruby("::ProcpoolRenewal.serve; 0") < 0) {
        ::_exit(1);  // A hook has raised an exception in the worker.
    }

    if (python.present) renew_python(own_variables());
    if (perl != nullptr) renew_perl(own_variables());
    if (seed_php.call != nullptr) seed_php.call(new_seed());
    if (r_temp_directory != nullptr) renew_r();
}

bool has_python() { return ::dlsym(RTLD_DEFAULT, "Py_IsInitialized") != nullptr; }

bool has_ruby() { return ::dlsym(RTLD_DEFAULT, "ruby_native_thread_p") != nullptr; }

void define_ruby_steps() {
    ruby_serves = true;
    with_ruby_lock([] {
        const auto shim = call<RubyValue>("rb_define_module", "ProcpoolShim");
        const auto define = [&](const char* name, auto method, int argument_count = 0) {
            call<void>("rb_define_singleton_method", shim, name, method, argument_count);
        };
        define("block_signals", ruby_step<block_signals>);
        define("divert_fork", ruby_step<divert_fork>);
        define("await_order", await_order_in_ruby, 1);
        define("enter_fork", ruby_step<enter_fork>);
        define("report_fork", ruby_step<report_fork>);
    });
}

long renewed_threads() { return ruby_serves ? run_ruby("::ProcpoolRenewal.renewed_threads") : 0; }

bool renews(int fd) { return ruby_serves && call<int>("rb_reserved_fd_p", fd) != 0; }

}  // namespace procpool::worker::shim::runtimes
