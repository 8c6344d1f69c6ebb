#pragma once

#include <memory>

#include "tools/bench/plan/job.hpp"
#include "tools/bench/worker/channel.hpp"
#include "tools/bench/worker/pair_state.hpp"
#include "transport/wire/bytes.hpp"

namespace softhca::bench {

/// One end of a way to move messages from one worker's outbox to the other's inbox.
class Contender {
public:
    virtual ~Contender() = default;

    /// Both ends call this before either sends.
    virtual void begin(const Job& job) = 0;
    /// Starts one message on its way, as soon as there is room.
    virtual void send() = 0;
    /// Waits for the next message.
    virtual void receive() = 0;
    /// Returns once nothing that was sent needs this end any more.
    virtual void flush() = 0;
};

/// What a contender is given. It outlives the contender.
struct Workplace {
    Role role;
    const Line& partner;
    Scoreboard& scoreboard;
    transport::MutableBytes outbox;
    transport::MutableBytes inbox;
};

// Each returns once it is connected to the partner's.
std::unique_ptr<Contender> connect_tcp(const Workplace& place);
std::unique_ptr<Contender> connect_verbs(const Workplace& place);
std::unique_ptr<Contender> connect_carrier(const Workplace& place);

}  // namespace softhca::bench
