#include "os/log.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <ctime>

namespace softhca::os {
namespace {

constexpr unsigned lines_a_second = 20;

std::atomic<Verbosity> chosen_verbosity = Verbosity::normal;
std::atomic<std::time_t> current_second;
std::atomic<unsigned> lines_this_second;

// One raw system call: lines of several threads do not mix, and it is no cancellation point.
void write_line(std::string_view line) {
    const int saved = errno;
    char newline = '\n';
    const std::array parts{iovec{const_cast<char*>(line.data()), line.size()}, iovec{&newline, 1}};
    syscall(SYS_writev, STDERR_FILENO, parts.data(), parts.size());
    errno = saved;
}

}  // namespace

void set_verbosity(Verbosity verbosity) {
    chosen_verbosity = verbosity;
}

Verbosity verbosity() {
    return chosen_verbosity;
}

void warn(std::string_view line) noexcept {
    if (chosen_verbosity != Verbosity::normal) return note(line);
    const std::time_t now = std::time(nullptr);
    if (current_second.exchange(now) != now) lines_this_second = 0;
    const unsigned earlier = lines_this_second++;
    if (earlier < lines_a_second) write_line(line);
    if (earlier == lines_a_second) write_line("softhca: more messages follow; --verbose shows all");
}

void note(std::string_view line) noexcept {
    if (chosen_verbosity == Verbosity::verbose) write_line(line);
}

}  // namespace softhca::os
