#include "daemon/cm/reconnect_grace.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "os/error.hpp"

namespace softhca::fabric::cm {
namespace {

/// A client needs a few milliseconds, unless the machine is very busy or it has died too.
constexpr std::chrono::seconds time_to_return{1};

}  // namespace

RollCall::RollCall(EventLoop& loop, const os::Descriptor& folder, std::function<void()> over)
    : file_(os::check(
          openat(folder.get(), "cm-clients", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666),
          "the daemon cannot open its count of rdma_cm clients")),
      over_(std::move(over)) {
    if (pread(file_.get(), &missing_, sizeof missing_, 0) != sizeof missing_) missing_ = 0;
    if (!is_over()) loop.after(time_to_return, [this] { set_missing(0); });
}

void RollCall::count_returned() {
    set_missing(missing_ - 1);
}

void RollCall::set_missing(std::uint32_t clients) {
    if (is_over()) return;
    missing_ = clients;
    set_present(present_);
    if (is_over()) over_();
}

void RollCall::set_present(std::size_t clients) {
    present_ = static_cast<std::uint32_t>(clients);
    const std::uint32_t expected = present_ + missing_;
    // A full disk costs no more than the next daemon's patience.
    [[maybe_unused]] const ssize_t written = pwrite(file_.get(), &expected, sizeof expected, 0);
}

}  // namespace softhca::fabric::cm
