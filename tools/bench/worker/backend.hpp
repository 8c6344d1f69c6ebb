#pragma once

#include <memory>

#include "tools/bench/plan/job.hpp"
#include "tools/bench/worker/channel.hpp"
#include "tools/bench/worker/pair_state.hpp"
#include "transport/wire/bytes.hpp"

namespace softhca::bench {

/// One end of a connection, which moves messages from one worker's send buffer to the other's
/// receive buffer.
class Backend {
public:
    virtual ~Backend() = default;

    /// Both ends call this before either sends.
    virtual void begin(const Job& job) = 0;
    /// Sends one message. It waits only if the connection cannot take another.
    virtual void send() = 0;
    /// Waits for the next message.
    virtual void receive() = 0;
    /// Waits until everything that was sent can arrive without further calls at this end.
    virtual void flush() = 0;
};

/// What a backend is given. It outlives the backend.
struct BackendEnvironment {
    WorkerConfig config;
    const Channel& peer;
    PairState& pair_state;
    transport::MutableBytes send_buffer;
    transport::MutableBytes receive_buffer;
};

// Each returns once it is connected to the other worker.
std::unique_ptr<Backend> connect_tcp(const BackendEnvironment& environment);
std::unique_ptr<Backend> connect_verbs(const BackendEnvironment& environment);
std::unique_ptr<Backend> connect_carrier(const BackendEnvironment& environment);

}  // namespace softhca::bench
