#pragma once

#include <string>
#include <vector>

#include "io/background.hpp"
#include "io/log.hpp"

namespace procpool::supervisor {

// Keeps the tokens in line with --http-token-file. It polls, since Kubernetes replaces a secret by
// switching a symlink further up, which no watch of the file would report.
class TokenWatch : Pinned {
public:
    TokenWatch(io::Loop& loop, io::Log& log, config::HttpSettings& settings);

    // Once the settings have been replaced.
    void restart();

private:
    struct Reading {
        std::vector<config::Token> tokens{};
        std::string problem{};  // In their place.

        bool operator==(const Reading&) const = default;
    };

    void read();
    void on_read(Reading reading);
    void take_up(const Reading& reading);

    io::Log& log_;
    config::HttpSettings& settings_;
    io::Background reader_;
    io::Background::Job job_;
    io::Timer timer_;
    Reading latest_;
    Reading taken_up_;
};

}  // namespace procpool::supervisor
