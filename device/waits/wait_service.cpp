#include "device/waits/wait_service.hpp"

#include "device/waits/diagnosis.hpp"
#include "fabric/telemetry/wait_protocol.hpp"
#include "os/unix_socket.hpp"

namespace softhca::device {
namespace {

/// Each holds a descriptor and a copy of the facts.
constexpr std::size_t most_inquiries = 8;

void send_text(const os::Descriptor& socket, std::string_view text) {
    os::send_message(socket.get(),
                     {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()});
}

}  // namespace

WaitService::WaitService(const fabric::Membership& membership, ObjectLock& object_lock,
                         os::Poller& poller, std::function<Facts()> gather)
    : membership_(membership),
      object_lock_(object_lock),
      poller_(poller),
      gather_(std::move(gather)),
      listener_(
          os::listen_in(membership.folder().state(), fabric::wait_socket_name(membership.id()))) {
    poller_.watch(listener_.get());
}

bool WaitService::handle(int descriptor) try {
    if (descriptor == listener_.get()) {
        begin_inquiry();
    } else if (inquiries_.contains(descriptor)) {
        answer(descriptor);
    } else {
        return false;
    }
    return true;
} catch (const std::exception&) {
    // Descriptors or memory have run out. That is for the asker to report, and not the program.
    os::refuse_waiting(listener_);
    return true;
}

void WaitService::begin_inquiry() {
    const ExclusiveObjectLock lock(object_lock_);
    os::Descriptor socket = os::accept_from(listener_);
    if (!socket || inquiries_.size() == most_inquiries) return;
    const int descriptor = socket.get();
    const Inquiry& inquiry = inquiries_[descriptor] = {std::move(socket), gather_()};
    try {
        poller_.watch(descriptor);
    } catch (const std::exception&) {
        inquiries_.erase(descriptor);
        throw;
    }
    send_text(inquiry.socket, fabric::inquiry_greeting);
}

void WaitService::answer(int descriptor) {
    poller_.forget(descriptor);
    ExclusiveObjectLock lock(object_lock_);
    const Inquiry inquiry = std::move(inquiries_.extract(descriptor).mapped());
    const Facts now = gather_();
    lock.unlock();
    const std::vector<fabric::Wait> waits = diagnose_waits(inquiry.before, now, membership_);
    send_text(inquiry.socket, std::string(fabric::inquiry_greeting) + fabric::encode_waits(waits));
}

}  // namespace softhca::device
