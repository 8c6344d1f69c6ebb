#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>

namespace softhca::bench {

/// On standard error: a line that rewrites itself on a terminal, and otherwise one for each stage.
class Progress {
public:
    explicit Progress(std::size_t turns) : turns_(turns) {}
    Progress(const Progress&) = delete;
    ~Progress() {
        if (is_terminal_) std::fputs(erase_line, stderr);
    }

    void begin_stage(std::string stage) {
        stage_ = std::move(stage);
        if (!is_terminal_) std::fprintf(stderr, "softhca bench: %s\n", stage_.c_str());
    }

    void begin_turn(const std::string& contender) {
        if (!is_terminal_) return;
        std::fprintf(stderr, "%s%3zu%%  %s: %s", erase_line, 100 * done_++ / turns_, stage_.c_str(),
                     contender.c_str());
    }

private:
    static constexpr const char* erase_line = "\r\033[K";

    const bool is_terminal_ = isatty(STDERR_FILENO) != 0;
    std::size_t turns_;
    std::size_t done_ = 0;
    std::string stage_;
};

}  // namespace softhca::bench
