#include <doctest/doctest.h>
#include <sys/mman.h>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "config/presets.hpp"
#include "config/resolve.hpp"

namespace procpool::config {
namespace {

using FlagList = std::vector<std::pair<std::string, std::string>>;

Result<Settings> load(std::string_view toml, const FlagList& list = {}) {
    const Fd file(::memfd_create("toml", 0));
    write_all(file.get(), toml);
    Flags flags;
    for (const auto& [name, value] : list) {
        name == "pool" ? flags.begin_pool(value) : flags.add(*find_setting(name), value);
    }
    return resolve(flags.source(), "/proc/self/fd/" + std::to_string(file.get()));
}

std::string complaint(std::string_view toml) {
    const auto settings = load(toml);
    return settings ? "none" : settings.problem().message;
}

std::string with_crlf(std::string_view text) {
    std::string out;
    for (const char c : text) out += c == '\n' ? "\r\n" : std::string(1, c);
    return out;
}

constexpr std::string_view sample = R"(# Two pools.
socket-mode = 0o660
size = 2

[pools.zebra]
shell = """
cat |
cat"""
suffix = '\nEND\n'
pty = true
env = { A = "1", B = 2 }

[pools.ant]
shell = "cat"
size = 3
overflow-linger = "1.5s"
)";

}  // namespace

TEST_CASE("a file gives the same pools however it was saved, and so do flags") {
    const FlagList flags{{"socket-mode", "660"},  {"size", "2"},   {"pool", "zebra"},
                         {"shell", "cat |\ncat"}, {"pty", "true"}, {"suffix", R"(\nEND\n)"},
                         {"env", "A=1"},          {"env", "B=2"},  {"pool", "ant"},
                         {"shell", "cat"},        {"size", "3"},   {"overflow-linger", "1.5s"}};
    for (const auto& settings : {load(sample), load(with_crlf(sample)), load("", flags),
                                 load("\xef\xbb\xbf" + with_crlf(sample) + "\r\n\r\n")}) {
        REQUIRE(settings);
        CHECK(settings->supervisor.socket_mode == 0660);
        REQUIRE(settings->pools.size() == 2);
        const PoolSettings& zebra = settings->pools[0];
        const PoolSettings& ant = settings->pools[1];
        CHECK(zebra.name == "zebra");
        CHECK(zebra.command.back() == "cat |\ncat");
        CHECK(zebra.framing.suffix == "\nEND\n");
        CHECK(zebra.env == std::map<std::string, std::string>{{"A", "1"}, {"B", "2"}});
        CHECK((zebra.pty && !ant.pty));
        CHECK((zebra.rules.size == 2 && ant.rules.size == 3));
        CHECK(ant.rules.overflow_linger == 1500ms);
    }
}

TEST_CASE("flags win over the file, and that over a preset") {
    const auto settings =
        load("preset = 'sqlite3'\nstderr = 'log'\n[pools.a]\nsize = 1\nreset = 'x'",
             {{"size", "7"}, {"pool", "a"}, {"reset", ""}});
    const PoolSettings& pool = settings->pools.at(0);
    CHECK(pool.probe == "select 1");
    CHECK(pool.stderr_use == Stderr::log);
    CHECK(pool.rules.size == 7);
    CHECK(!pool.reset);
}

TEST_CASE("a list of parameters lasts until another worker is named") {
    const auto parameters = [](const FlagList& flags) {
        const auto settings =
            load("shell = 'cat'\nframing = 'tagged'\nparameters = ['to', 'name']", flags);
        REQUIRE(settings);
        return settings->pools[0].parameters;
    };
    CHECK(parameters({{"size", "1"}}) == std::vector<std::string>{"to", "name"});
    CHECK(parameters({{"shell", "tac"}}).empty());
    for (const std::string value : {"'to'", "[]", "['to', 1]", "{ to = 'pdf' }"}) {
        CHECK(contains(complaint("parameters = " + value), ":1: parameters: expected ["));
    }
    CHECK(contains(complaint("shell = 'cat'\nparameters = ['to']"), "a worker that takes them"));
}

TEST_CASE("every preset is valid") {
    for (const Preset& preset : presets()) {
        for (const std::string_view toml : {preset.toml, separable_toml(preset)}) {
            // In place of its own program, which may not be installed.
            const FlagList function{{"function", "f.py:f"}, {"interpreter", "true"}};
            const auto settings = load(
                toml, contains(toml, "\nfunction = ") ? function : FlagList{{"shell", "true"}});
            REQUIRE(settings);
            CHECK(settings->warnings.empty());
        }
    }
}

TEST_CASE("dots in strings, comments and numbers are no parts of a key") {
    const std::string dots(100, '.');
    std::string numbers;
    for (int i = 0; i < 100; ++i) numbers += ", 1.5";
    CHECK(complaint("command = ['cat', 'a\\', '" + dots + R"(', "\")" + dots + R"(", """a")" +
                    dots + "\"\"\"\"" + numbers + "] # it's " + dots + "\nenv.A = '''\n" + dots +
                    "'''") == "none");
}

TEST_CASE("a mistake is named by line and key") {
    const FlagList mistakes{
        {"\n\nmax_overflow = 1", ":3: max_overflow: unknown key; did you mean max-overflow?"},
        {"workers = 4", ":1: workers: unknown key; did you mean size?"},
        {"[pool.a]", ":1: pool: unknown key; did you mean pools?"},
        {"[pools]\nsize = 1", ":2: size: expected a table for each pool"},
        {"size = 'many'", ":1: size: \"many\" is not a whole number"},
        {"size = [1]", ":1: size: expected a string"},
        {"\nwait-timeout = 5s", ":2: "},
        {"wait-timeout = 5s", "in \"wait-timeout = 5s\""},
        {"wait-timeout = 5", ":1: wait-timeout: \"5\" is not a duration"},
        {"command = 'cat x'", ":1: command: expected [\"program\""},
        {"[pools.a]\nlog-level = 'warn'", ":2: log-level: this is a setting of the supervisor"},
        {"command = ['cat']\nshell = 'cat'", ":2: shell: a program is given as well"},
        {"preset = 'php-cgi'\npty = true", ":2: pty is for stdio workers"},
        {"size = 1\ncommand = ['no-such']", ":2: command: pool default: the program"},
        {"shell = 'cat'\n[pools.a]\ncwd = '/no/such'", ":3: cwd: pool a: --cwd"},
        {"shell = 'cat'\nspares = 99", ":2: spares: pool default: --spares is more"},
        {"\n[pools.a]\nsize = 1", ":2: a: pool a: no program"},
        {"env.DAY = 2024-01-31", ":1: env: this is a TOML date"},
        {"size = 1\rshell = 'cat'\r", "end in CR alone"},
        {"# To do.\n", "has no settings"},
        {"rlimit.files = 1", "\"files\" is not one of"},
        {"\xff\xfes", "UTF-16"}};
    for (const auto& mistake : mistakes) {
        const std::string said = complaint(mistake.first);
        CHECK_MESSAGE(contains(said, mistake.second), said);
    }
}

TEST_CASE("settings resolve to a kind of pool") {
    for (const auto& [toml, kind] : std::vector<std::pair<std::string, Kind>>{
             {"function = 'f.py:f'\ninterpreter = 'true'", Kind::function},
             {"shell = 'cat'\nframing = 'tagged'", Kind::tagged},
             {"shell = 'cat'\nframing = 'length'", Kind::loop},
             {"shell = 'cat'\nframing = 'eof'", Kind::one_shot},
             {"shell = 'cat'\nworker-socket = 'systemd'\nlisten = ''", Kind::server},
             {"shell = 'cat'\nworker-socket = 'systemd'\nlisten = 80", Kind::listening}}) {
        CHECK(kind_of(load(toml)->pools.at(0)) == kind);
    }
}

TEST_CASE("a setting for another kind of pool is refused, unless it is off") {
    const std::string listening = "worker-socket = 'systemd'\nlisten = 80\n";
    const FlagList verdicts{
        {"data = 'json'", ":2: data needs --function, which pool default does not have"},
        {"listen = 80", "listen needs --worker-socket,"},
        {"ok-status = '0,1'", "ok-status needs --framing eof,"},
        {"framing = 'tagged'\npty = true", "pty does not go with --framing tagged in pool default"},
        {"framing = 'tagged'\nsuffix = '0'", "suffix does not go with"},
        {"framing = 'tagged'\npty = false\nstderr = 'log'\nsuffix = ''", "none"},
        {"framing = 'eof'\nbatch = 2", "batch does not go with --framing eof"},
        {"framing = 'eof'\nprobe = 'false'", "used once"},
        {"framing = 'eof'\nbatch = '01'\nprobe = ''", "none"},
        {listening + "max-overflow = 10", "max-overflow does not go with --listen"},
        {listening + "reset = '0'", "reset is for stdio workers"},
        {listening + "max-overflow = 0\ngateway = ''", "none"}};
    for (const auto& verdict : verdicts) {
        const std::string said = complaint("shell = 'cat'\n" + verdict.first);
        CHECK_MESSAGE(contains(said, verdict.second), said);
    }
}

TEST_CASE("a reload may spell a fixed setting differently, but not change it") {
    const auto reload = [](const std::string& toml) {
        const Outcome outcome =
            check_reloadable(load("shell = 'cat'\nhttp = 80\nsocket-mode = '660'")->supervisor,
                             load("shell = 'cat'\n" + toml)->supervisor);
        return outcome ? "done" : outcome.problem().message;
    };
    CHECK(reload("http = '127.0.0.1:80'\nsocket-mode = 0o660\nlog-level = 'warn'") == "done");
    CHECK(reload("http = 81\nsocket-mode = 0o660") == "a change of http needs a restart");
    CHECK(reload("http = 80") == "a change of socket-mode needs a restart");
}

TEST_CASE("what a file needs is checked, unless its program is replaced") {
    const std::string toml = "shell = 'cat'\nneeds = { sh = 'dash', no-such = 'its-package' }";
    CHECK(complaint(toml).ends_with("not found on PATH; install the Debian package its-package"));
    CHECK(load(toml, {{"shell", "true"}}));
    CHECK(contains(complaint("needs = ['sh']"), ":1: needs: expected { program"));
}

TEST_CASE("settings that cannot work together are refused by name") {
    const FlagList mistakes{{"size = 0\nmax-overflow = 0", "both 0"},
                            {"spares = 16", "--spares"},
                            {"until = 'a'\nuntil-line = 'b'", "not both"},
                            {"framing = 'length'\nuntil = 'a'", "need --framing line"},
                            {"framing = 'length'\nsuffix = 'a'", "--suffix cannot"},
                            {"until = '%{nonce}'", "--suffix does not tell"},
                            {"until = 'END %{status}'", "text after it"},
                            {"until = '%{status}.'", "text before it"},
                            {"until = '.%{status}%{nonce}.'", "text after it"},
                            {"until = '.%{status}.%{status}.'", "given twice"},
                            {"framing = 'eof'\nprobe = 'a'", "used once"},
                            {"probe-every = '1s'", "need --probe"},
                            {"probe = 'a\\nb'", "--probe: the request contains a newline"},
                            {"env.P = '%{port}'", "needs --worker-socket port"},
                            {"worker-socket = 'path'", "needs %{socket}"},
                            {"cwd = '/no/such'", "--cwd"},
                            {"[pools.'a b']", "a pool's name"}};
    for (const auto& mistake : mistakes) {
        const std::string said = complaint("shell = 'cat'\n" + mistake.first);
        CHECK_MESSAGE(contains(said, mistake.second), said);
    }
}

}  // namespace procpool::config
