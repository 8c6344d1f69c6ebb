#pragma once

#include "transport/endpoint.hpp"

namespace softhca::transport {

/// What UC and UD share. A request is done once it has been sent, and one that fails stops only the
/// send queue.
class UnreliableEndpoint : public Endpoint {
public:
    void start_sending(Psn first) override {
        next_psn_ = first;
        is_sending_ = true;
    }
    void pause_sending(bool is_paused) override { is_sending_ = !is_paused; }
    bool is_drained() const override { return !is_inside_message_; }
    Psn next_psn() const override { return next_psn_; }

    bool wants_to_transmit() const override {
        return is_inside_message_ || (is_sending_ && queue_.oldest() != queue_.end());
    }

    void flush() override { flush_sends(); }
    void flush_sends() override {
        is_sending_ = is_inside_message_ = false;
        queue_.flush(host_);
    }

protected:
    UnreliableEndpoint(const Attributes& attributes, SendQueue& queue, Host& host)
        : attributes_(attributes), queue_(queue), host_(host) {}

    /// Fails the oldest request. Returns true, for transmit() to pass on.
    bool fail_send(Failure failure) {
        is_sending_ = is_inside_message_ = false;
        queue_.finish(host_, failure.status);
        failure.spares_receives = true;
        host_.fail(failure);
        return true;
    }

    const Attributes& attributes_;
    SendQueue& queue_;
    Host& host_;
    Psn next_psn_;
    bool is_inside_message_ = false;

private:
    bool is_sending_ = false;
};

}  // namespace softhca::transport
