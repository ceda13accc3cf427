#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <algorithm>
#include <bitset>
#include <csignal>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/address.hpp"
#include "base/regex.hpp"
#include "base/time.hpp"
#include "pool/rules.hpp"
#include "protocol/framing.hpp"
#include "sandbox/confinement.hpp"

namespace procpool::config {

constexpr std::size_t most_workers = 10'000;

enum class Stderr { log, merge, fail };
enum class WorkerSocket { fastcgi, systemd, path, port };
enum class LogLevel { debug, info, warn, error };
enum class LogFormat { text, json };

struct User {
    std::string name;
    std::string home;
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
};

// What a function takes and returns.
enum class Data { json, text, bytes };

constexpr std::string_view name(Data data) {
    return data == Data::json ? "json" : data == Data::text ? "text" : "bytes";
}

// A script that is carried in the binary, and written into each worker's directory.
struct Script {
    std::string_view name;
    std::string_view source;
};

struct Function {
    std::string file;
    std::string name;
    Script runner;                    // It loads the function, and calls it for each request.
    std::span<const Script> helpers;  // Empty unless the function is a preset's.
    std::string_view usual_interpreter;
};

// For a worker's whole group. 0 for none.
struct Limits {
    std::uint64_t memory = 0;
    std::size_t processes = 0;
};

// For workers that start in their own directory. See relative_paths.hpp.
struct OwnDirectory {
    std::string origin;                // Where the user's relative paths begin.
    std::vector<std::string> command;  // To run in place of the one that was typed.
    std::set<std::string> links;       // Each leads to the same name in `origin`.
};

struct PoolSettings {
    std::string name;
    pool::Rules rules;

    std::string preset;
    std::vector<std::string> command;
    std::optional<Function> function;  // The command is then made from it.
    std::string interpreter;
    Data data = Data::json;
    bool vectorized = false;
    std::vector<std::string> parameters;  // That a call may have. Empty for any.
    std::map<std::string, std::string> env;
    bool clear_env = false;
    std::string cwd;
    std::optional<OwnDirectory> own_directory;  // `cwd` is then empty.
    std::optional<User> user;
    std::map<int, rlim_t> rlimits;
    bool preload = false;
    bool preload_anyway = false;

    bool sandbox = false;
    sandbox::Wishes allowed;
    std::shared_ptr<const sandbox::Confinement> confinement;  // Made from those two.
    Limits limits;
    bool single_use_is_implied = false;  // By --sandbox.

    protocol::Framing framing;
    Stderr stderr_use = Stderr::log;
    std::bitset<256> ok_statuses{1};  // The exit statuses of a one-shot worker that mean a reply.
    bool pty = false;
    bool trust_replies = false;
    std::optional<Regex> ready_output;
    std::optional<std::string> probe;
    std::string probe_http;  // A path.
    std::optional<Regex> probe_reply;
    std::optional<std::string> reset;
    std::string reply_type;  // Empty for the usual one.

    std::optional<WorkerSocket> worker_socket;
    Address gateway;
    bool gateway_http = false;
    Address listen;  // All workers inherit one listener on it.

    Duration call_timeout{};
    Duration drain_timeout{};
    bool drain_timeout_given = false;
    bool call_timeout_is_final = false;  // No caller's timeout and no cancel adds to it.
    bool times_each_part = true;         // Of a stream, which otherwise has `call_timeout` in all.
    Duration exit_timeout{};             // For stdio workers only.
    Duration stop_timeout{};
    int stop_signal = SIGTERM;
    std::optional<Duration> keep_results;  // With 0, none are kept, and keys are ignored.
    std::optional<Duration> lease_idle;    // Without it, no lease is kept.
    Duration slow_call = forever;

    // The worker makes its own listener, instead of inheriting one.
    [[nodiscard]] bool binds() const {
        return worker_socket == WorkerSocket::path || worker_socket == WorkerSocket::port;
    }
    // Where its own clients connect, if anywhere.
    [[nodiscard]] const Address& address() const { return listen ? listen : gateway; }
    [[nodiscard]] bool keeps_calls() const { return keep_results > Duration::zero(); }
    [[nodiscard]] bool has_probe() const { return probe || !probe_http.empty(); }
    [[nodiscard]] bool one_shot() const { return framing.kind == protocol::Framing::Kind::eof; }
    // Whether a loop's replies wait until it is seen to have finished.
    [[nodiscard]] bool holds_replies() const {
        return !trust_replies && !framing.identifies_replies();
    }
    // Whether a final newline is no part of a request.
    [[nodiscard]] bool textual() const {
        return framing.delimited() || (framing.tagged() && data != Data::bytes);
    }
};

// A line of --http-token-file.
struct Token {
    std::string secret;
    std::string name{};                // Of its caller. It may be empty.
    std::vector<std::string> pools{};  // Empty for all.

    [[nodiscard]] bool allows(std::string_view pool) const {
        return pools.empty() || std::ranges::find(pools, pool) != pools.end();
    }
    bool operator==(const Token&) const = default;
};

struct HttpSettings {
    Address address;
    Duration timeout{};
    std::vector<std::string> origins;
    bool open = false;
    bool private_errors = false;
    std::string token_file;
    std::vector<Token> tokens;  // From that file.
};

struct SupervisorSettings {
    std::string socket;  // Empty for the default.
    mode_t socket_mode = 0;
    std::optional<gid_t> socket_group;
    std::string log_file;
    LogLevel log_level{};
    LogFormat log_format{};
    bool log_calls = false;
    std::size_t max_buffered = 0;
    std::size_t max_kept = 0;
    std::string keep_file;  // As it was given.
    std::string keep_path;  // The file to use. Empty for none.
    Duration shutdown_timeout{};
    Address metrics_listen;
    HttpSettings http;
};

struct Settings {
    SupervisorSettings supervisor;
    std::vector<PoolSettings> pools;
    std::string file{};  // That they came from, if any.
    // What is allowed, but probably not what was meant. Each is one line.
    std::vector<std::string> warnings{};
};

}  // namespace procpool::config
