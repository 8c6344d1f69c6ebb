#include "daemon/cm/reconnect_grace.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "os/error.hpp"

namespace softhca::daemon::cm {
namespace {

/// A client needs a few milliseconds, unless the machine is very busy or it has died too.
constexpr std::chrono::seconds grace_period{1};

}  // namespace

ReconnectGrace::ReconnectGrace(EventLoop& loop, const os::Descriptor& folder,
                               EventLoop::Handler after_action)
    : file_(os::check(
          openat(folder.get(), "cm-clients", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666),
          "the daemon cannot open its count of rdma_cm clients")),
      after_action_(std::move(after_action)) {
    if (pread(file_.get(), &missing_, sizeof missing_, 0) != sizeof missing_) missing_ = 0;
    if (missing_ != 0) loop.after(grace_period, [this] { set_missing(0); });
}

void ReconnectGrace::defer(int connection, EventLoop::Handler action) {
    if (missing_ == 0) return action();
    deferred_.emplace_back(connection, std::move(action));
}

void ReconnectGrace::cancel(int connection) {
    std::erase_if(deferred_, [&](const auto& entry) { return entry.first == connection; });
}

void ReconnectGrace::set_missing(std::uint32_t clients) {
    if (missing_ == 0) return;
    missing_ = clients;
    set_present(present_);
    if (missing_ != 0) return;
    for (const auto& [connection, action] : std::exchange(deferred_, {})) {
        action();
        after_action_();
    }
}

void ReconnectGrace::set_present(std::size_t clients) {
    present_ = static_cast<std::uint32_t>(clients);
    const std::uint32_t expected = present_ + missing_;
    // If the write fails, the next daemon merely waits for the wrong number of clients.
    [[maybe_unused]] const ssize_t written = pwrite(file_.get(), &expected, sizeof expected, 0);
}

}  // namespace softhca::daemon::cm
