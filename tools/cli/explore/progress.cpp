#include "tools/cli/explore/progress.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "os/log.hpp"
#include "tools/cli/test/verdict.hpp"

namespace softhca::cli::explore {
namespace {

constexpr std::string_view erase_line = "\r\033[K";
constexpr std::chrono::seconds time_between_lines{10};

}  // namespace

ProgressLine::ProgressLine() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressLine::~ProgressLine() {
    if (is_shown_) print_verdict(erase_line);
}

void ProgressLine::show(const std::string& text) {
    const transport::Time now = transport::Time::clock::now();
    if (os::verbosity() == os::Verbosity::quiet) return;
    if (!is_terminal_ && now - last_line_ < time_between_lines) return;
    const auto seconds = duration_cast<std::chrono::seconds>(now - start_).count();
    const std::string line = fmt::format("softhca: {} s: {}", seconds, text);
    print_verdict(is_terminal_ ? os::text(erase_line, line) : line + '\n');
    is_shown_ = is_terminal_;
    last_line_ = now;
}

}  // namespace softhca::cli::explore
