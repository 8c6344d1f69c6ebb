#include "os/log.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <ctime>

#include "os/bounded_write.hpp"
#include "os/descriptor.hpp"

namespace softhca::os {
namespace {

constexpr unsigned lines_a_second = 20;

std::atomic<Verbosity> chosen_verbosity = Verbosity::normal;
std::atomic<std::time_t> current_second;
std::atomic<unsigned> lines_this_second;
std::atomic<bool> has_lost_lines;

void write_line(std::string_view line) {
    // The program may have closed standard error, and one of our descriptors may now have its
    // number.
    if (first_hidden(STDERR_FILENO, STDERR_FILENO) >= 0) return;
    // After a line was lost we no longer wait for the reader, until it has made room again.
    const bool is_behind = has_lost_lines;
    BoundedWrite out(STDERR_FILENO, is_behind ? std::chrono::milliseconds(0) : message_timeout);
    constexpr std::string_view notice = "softhca: messages were lost: standard error had no room\n";
    has_lost_lines = (is_behind && !out.write(notice)) || !out.write(line, "\n");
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

void warn_of(std::string_view lead, const std::exception& error) noexcept {
    std::array<char, 1024> line{};
    std::size_t size = lead.copy(line.data(), line.size());
    size += std::string_view(error.what()).copy(line.data() + size, line.size() - size);
    warn({line.data(), size});
}

void note(std::string_view line) noexcept {
    if (chosen_verbosity == Verbosity::verbose) write_line(line);
}

}  // namespace softhca::os
