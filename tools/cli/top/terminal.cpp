#include "tools/cli/top/terminal.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "os/error.hpp"
#include "tools/common/signals.hpp"

namespace softhca::cli {
namespace {

// Switch to the alternate screen, with no cursor and no wrapping, and back again.
constexpr std::string_view take_screen = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view return_screen = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";

void put(std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
}

/// Stops the process, as an uncaught Ctrl-Z would. Returns when the job is continued.
void suspend() {
    const sigset_t stop = common::signal_set({SIGTSTP});
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, nullptr);
    sigprocmask(SIG_BLOCK, &stop, nullptr);
}

bool is_asked_to_quit() {
    std::array<char, 64> keys{};
    const ssize_t count = read(STDIN_FILENO, keys.data(), keys.size());
    if (count <= 0) return true;  // the terminal has gone
    const std::string_view typed(keys.data(), static_cast<std::size_t>(count));
    return typed.find('q') != std::string_view::npos;
}

}  // namespace

Terminal::Terminal() {
    const sigset_t caught =
        common::signal_set({SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT, SIGWINCH});
    signals_ = common::signal_descriptor(caught);
    // In a background job, this stops us with SIGTTOU, so that we do not save the shell's own
    // settings.
    tcdrain(STDOUT_FILENO);
    sigprocmask(SIG_BLOCK, &caught, nullptr);
    if (termios settings{}; tcgetattr(STDIN_FILENO, &settings) == 0) original_ = settings;
    enter();
}

void Terminal::enter() {
    if (original_) {
        termios unbuffered = *original_;
        unbuffered.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
        unbuffered.c_cc[VMIN] = 1;
        unbuffered.c_cc[VTIME] = 0;
        tcsetattr(STDIN_FILENO, TCSANOW, &unbuffered);
    }
    put(take_screen);
}

void Terminal::leave() {
    put(return_screen);
    if (original_) tcsetattr(STDIN_FILENO, TCSANOW, &*original_);
}

ScreenSize Terminal::size() {
    winsize size{};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    if (size.ws_col == 0 || size.ws_row == 0) return {80, 24};
    return {size.ws_col, size.ws_row};
}

void Terminal::draw(const std::vector<std::string>& lines) {
    // Overwrite the old frame, since clearing it first would flicker.
    std::string text;
    std::size_t row = 0;
    for (const std::string& line : lines) text += fmt::format("\x1b[{}H{}", ++row, line);
    if (row < size().lines) text += fmt::format("\x1b[{}H\x1b[J", row + 1);
    put(text);
}

Terminal::Event Terminal::wait_until(std::chrono::steady_clock::time_point deadline) {
    using namespace std::chrono;
    while (true) {
        const auto left = std::max(ceil<milliseconds>(deadline - steady_clock::now()), 0ms);
        std::array sources{pollfd{signals_.get(), POLLIN, 0},
                           pollfd{original_ ? STDIN_FILENO : -1, POLLIN, 0}};
        if (poll(sources.data(), sources.size(), static_cast<int>(left.count())) == 0) {
            return Event::time_out;
        }
        if (sources[0].revents != 0) return take_signal();
        if (sources[1].revents != 0 && is_asked_to_quit()) return Event::quit;
    }
}

Terminal::Event Terminal::take_signal() {
    signalfd_siginfo signal{};
    os::check(read(signals_.get(), &signal, sizeof signal), "cannot read a signal");
    switch (signal.ssi_signo) {
    case SIGTSTP:
        leave();
        suspend();
        [[fallthrough]];
    case SIGCONT: enter(); [[fallthrough]];
    case SIGWINCH: return Event::needs_redraw;
    default: return Event::quit;
    }
}

}  // namespace softhca::cli
