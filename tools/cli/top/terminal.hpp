#pragma once

#include <termios.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "os/descriptor.hpp"

namespace softhca::cli {

struct ScreenSize {
    std::size_t columns = 0;
    std::size_t lines = 0;
};

/// Takes over the terminal on standard output, and restores it on destruction and while suspended.
class Terminal {
public:
    enum class Event { time_out, needs_redraw, quit };

    Terminal();
    Terminal(const Terminal&) = delete;
    Terminal& operator=(const Terminal&) = delete;
    ~Terminal() { leave(); }

    static ScreenSize size();
    /// Replaces the screen's contents. Each line must fill the screen's width.
    static void draw(const std::vector<std::string>& lines);

    Event wait_until(std::chrono::steady_clock::time_point deadline);

private:
    void enter();
    void leave();
    Event take_signal();

    os::Descriptor signals_;
    std::optional<termios> original_;  ///< the settings of standard input, if that is a terminal
};

}  // namespace softhca::cli
