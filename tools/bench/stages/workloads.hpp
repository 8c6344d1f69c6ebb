#pragma once

#include "tools/bench/stages/bare_transport.hpp"

namespace softhca::bench::stages {

/// A whole send, and workloads that run only parts of it. Each method times one batch of messages
/// of `size` bytes, and returns the nanoseconds for one message.
class Workloads {
public:
    explicit Workloads(std::uint32_t largest_message);

    /// One RC send at a time between two QPs, from posting its receive to polling both completions.
    double whole(std::uint32_t size);

    /// A receive and a send, posted to a QP whose send queue is paused.
    double posting(std::uint32_t size);
    /// A BareTransport that is hardly ever acknowledged, and one that is for each message.
    double transport_unacknowledged(std::uint32_t size);
    double transport_acknowledged(std::uint32_t size);
    /// Both ends' passes of the CRC over payloads that are in the cache.
    double checksums(std::uint32_t size);
    /// The same, with the sender's pass copying the message, and then the receiver's copy.
    double checksums_and_copies(std::uint32_t size);
    /// Frames that are built and parsed in one buffer.
    double frames_in_place(std::uint32_t size);
    /// The same frames, carried by the ring and the engine to a QP, whose transport ignores them.
    double frames_carried(std::uint32_t size);
    /// The same two workloads for an acknowledgement.
    double ack_in_place(std::uint32_t size);
    double ack_carried(std::uint32_t size);
    /// Two completions, each added to a CQ and polled.
    double completion(std::uint32_t size);

    /// Throws unless a whole send delivers its bytes, and every frame so far has reached its QP.
    void verify(std::uint32_t size);

private:
    void send(std::uint32_t size);
    bool write_frame(transport::FrameSink& sink, std::uint32_t size, std::uint32_t index);
    void pass_in_place(std::uint32_t size);
    void carry(std::uint32_t size, device::SharedObjectLock& object_lock)
        REQUIRES_SHARED(device::the_object_lock);

    Fixture fixture_;
    device::QueuePair requester_ = fixture_.make_qp();
    device::QueuePair responder_ = fixture_.make_qp();
    device::QueuePair paused_ = fixture_.make_qp();
    device::QueuePair idle_ = fixture_.make_qp();
    device::Engine& engine_ = fixture_.engine();
    device::QpTx tx_{engine_.tx_path(), idle_.number()};
    device::CompletionOrigin origin_;
    const transport::Route route_ = fixture_.route();
    BareTransport unacknowledged_{fixture_, Fixture::depth};
    BareTransport acknowledged_{fixture_, 1};
    transport::Packet packet_{.destination_qp = idle_.number()};
    transport::Frame frame_;
};

/// Returns the nanoseconds per CPU cycle, from timing a chain of dependent additions.
double time_a_cycle();

}  // namespace softhca::bench::stages
