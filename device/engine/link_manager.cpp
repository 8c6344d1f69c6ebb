#include "device/engine/link_manager.hpp"

#include "device/link/ring_link.hpp"
#include "os/log.hpp"
#include "os/sleep.hpp"
#include "os/unix_socket.hpp"

namespace softhca::device {

using namespace std::chrono_literals;

void LinkManager::listen(const os::Descriptor& socket, const OwnedPort* egress) {
    if (listeners_.emplace(socket.get(), Listener{socket, egress}).second)
        poller_.watch(socket.get());
}

void LinkManager::handle(int descriptor) {
    SharedObjectLock shared(object_lock_);
    if (const auto found = listeners_.find(descriptor); found != listeners_.end()) {
        shared.unlock();
        return accept_rings(found->second);
    }
    RxQueue* rx_queue = rx_.find(descriptor);
    TxQueue* tx_queue = rx_queue == nullptr ? tx_.find(descriptor) : nullptr;
    if (rx_queue != nullptr && rx_queue->read_doorbell()) return rx_.watch(*rx_queue);
    if (rx_queue == nullptr && (tx_queue == nullptr || tx_queue->doorbell.consume())) return;
    shared.unlock();

    // The other process has gone. Only this thread removes rings, except one that leads to a port.
    const ExclusiveObjectLock exclusive(object_lock_);
    if (tx_queue != nullptr && tx_.find(descriptor) != tx_queue) return;
    poller_.forget(descriptor);
    tx_queue != nullptr ? tx_.remove(*tx_queue) : rx_.remove(*rx_queue);
}

void LinkManager::accept_rings(const Listener& listener) try {
    const ExclusiveObjectLock lock(object_lock_);
    while (os::Descriptor socket = os::accept_from(listener.socket)) {
        poller_.watch(socket.get());
        rx_.add_ring(accept_ring(std::move(socket)), listener.egress);
    }
} catch (const std::exception& error) {
    os::warn_of("softhca: a new peer is refused: ", error);
    // Unread frames use up no retries, so unless we hang up, the peer would wait for ever.
    os::refuse_waiting(listener.socket);
    // Refusing is slow, and refused peers try again. Pause the listener so that other work is done.
    paused_listeners_.push_back(listener.socket.get());
    poller_.forget(listener.socket.get());
    resume_at_ = transport::never;
}

transport::Time LinkManager::resume_listeners(transport::Time now) {
    if (paused_listeners_.empty()) return transport::never;
    resume_at_ = std::min(resume_at_, now + 5ms);  // the pause starts at the first call
    if (now < resume_at_) return resume_at_;
    for (; !paused_listeners_.empty(); paused_listeners_.pop_back())
        poller_.watch(paused_listeners_.back());
    return transport::never;
}

void LinkManager::await_new_rings() {
    os::poll_until([this] { return !has_new_ring(); }, 50us, 1s);
}

bool LinkManager::has_new_ring() {
    const SharedObjectLock lock(object_lock_);  // waits for a ring that is being accepted
    std::vector<int> descriptors = rx_.descriptors_of_new_rings();
    for (const auto& [descriptor, listener] : listeners_) descriptors.push_back(descriptor);
    return os::is_any_readable(descriptors);
}

}  // namespace softhca::device
