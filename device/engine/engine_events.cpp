// What the progress thread does when a descriptor wakes it: rings come and go, and so do daemons.

#include "device/engine/engine.hpp"
#include "device/link/ring_link.hpp"
#include "os/log.hpp"
#include "os/sleep.hpp"
#include "os/unix_socket.hpp"

namespace softhca::device {

void Engine::handle(int descriptor) {
    if (descriptor == membership_.listener().get())
        return accept_rings(membership_.listener(), nullptr);
    if (descriptor == news_bell_.descriptor()) {
        next_review_ = transport::at_once;
        return news_bell_.silence();
    }
    if (descriptor == relay_listener_) return accept_rings(membership_.relay_listener(), nullptr);
    if (const Gate* gate = gate_with_listener(descriptor))
        return accept_rings(gate->listener, gate);
    // Only once, since the number may soon be a ring's.
    if (int daemon = descriptor; daemon_socket_.compare_exchange_strong(daemon, -1))
        return start_rejoining();
    answer_doorbell(descriptor);
}

transport::Time Engine::review_if_due() {
    if (next_review_ == transport::never || next_review_ > transport::Time::clock::now()) {
        return next_review_;
    }
    const std::uint64_t news = membership_.news();
    next_review_ = transport::Time::clock::now() + std::chrono::seconds(1);  // should it throw
    {
        const std::shared_lock lock(tables_);
        inputs_.drain();  // what has arrived counts before a fault puts QPs into error
    }
    try {
        next_review_ = review_();
        board_.process().news_seen = news;
    } catch (const std::exception& error) {
        os::warn_of("softhca: ", error);  // and traffic goes on meanwhile
    }
    return next_review_;
}

void Engine::watch_daemon() {
    const int socket = daemon_socket_ = membership_.daemon_socket();
    if (socket >= 0) poller_.watch_for_hang_up(socket);
}

void Engine::start_rejoining() try {
    const std::shared_lock lock(tables_);  // so that a fork finds `rejoiner_` whole
    order_rejoiner(RejoinOrder::rejoin);
    if (!rejoiner_) rejoiner_.emplace("softhca-rejoin", [this] { rejoin(); });
} catch (const std::exception& error) {
    // The next lease of QP numbers tries again.
    os::warn_of("softhca: cannot rejoin the fabric: ", error);
}

void Engine::order_rejoiner(RejoinOrder order) {
    rejoin_order_ = order;
    rejoin_order_.notify_one();
}

// It stays until the engine ends, since ThreadSanitizer reports a finished thread as a leak.
void Engine::rejoin() {
    for (; rejoin_order_.exchange(RejoinOrder::none) != RejoinOrder::stop;
         rejoin_order_.wait(RejoinOrder::none)) {
        try {
            const std::lock_guard control(control_);
            membership_.rejoin();
            watch_daemon();
        } catch (const std::exception& error) {
            os::warn_of("softhca: cannot rejoin the fabric: ", error);
        }
        ask_for_review();
    }
}

const Gate* Engine::gate_with_listener(int descriptor) {
    const std::shared_lock lock(tables_);
    for (const auto& gate : gates_) {
        if (gate->listener.get() == descriptor) return gate.get();
    }
    return nullptr;
}

void Engine::accept_rings(const os::Descriptor& listener, const Gate* onward) try {
    const std::lock_guard lock(tables_);
    while (os::Descriptor socket = os::accept_from(listener)) {
        poller_.watch(socket.get());
        Inputs::Inlet& inlet = inputs_.add(accept_ring(std::move(socket)));
        inlet.onward = onward;
        inlet.is_new = true;
    }
} catch (const std::exception& error) {
    os::warn_of("softhca: a new peer is refused: ", error);
    // Frames that lie unread use up no retries, so without a hang-up the peer would wait for ever.
    os::refuse_waiting(listener);
    // Refusing is slow, and peers come again, so other work gets its turn first.
    paused_listeners_.push_back(listener.get());
    poller_.forget(listener.get());
    resume_at_ = transport::Time::clock::now() + std::chrono::milliseconds(5);
}

transport::Time Engine::resume_listeners() {
    if (paused_listeners_.empty()) return transport::never;
    if (transport::Time::clock::now() < resume_at_) return resume_at_;
    for (; !paused_listeners_.empty(); paused_listeners_.pop_back())
        poller_.watch(paused_listeners_.back());
    return transport::never;
}

void Engine::await_new_rings() {
    const auto deadline = transport::Time::clock::now() + std::chrono::seconds(1);
    while (has_new_ring() && transport::Time::clock::now() < deadline)
        os::sleep_briefly(std::chrono::microseconds(50));
}

bool Engine::has_new_ring() {
    const std::shared_lock lock(tables_);  // so that no ring is between its listener and its inlet
    std::vector<int> descriptors = inputs_.new_descriptors();
    descriptors.push_back(membership_.listener().get());
    descriptors.push_back(relay_listener_);
    for (const auto& gate : gates_) descriptors.push_back(gate->listener.get());
    return os::is_any_readable(descriptors);
}

void Engine::answer_doorbell(int descriptor) {
    std::shared_lock reading(tables_);
    Inputs::Inlet* inlet = inputs_.with_descriptor(descriptor);
    Outlet* outlet = inlet == nullptr ? outputs_.with_descriptor(descriptor) : nullptr;
    if (inlet != nullptr && Inputs::answer(*inlet)) return inputs_.watch(*inlet);
    if (inlet == nullptr && (outlet == nullptr || outlet->link->answer())) return;
    reading.unlock();

    // The other process has gone. Only this thread removes links, so the pointers still hold.
    const std::lock_guard writing(tables_);
    poller_.forget(descriptor);
    if (outlet != nullptr) return outputs_.remove(*outlet);
    inputs_.drain(*inlet);
    inputs_.remove(*inlet);
}

}  // namespace softhca::device
