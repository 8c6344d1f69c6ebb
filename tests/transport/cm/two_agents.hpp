#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tests/transport/wire/frames.hpp"
#include "transport/cm/agent.hpp"

namespace softhca::transport::cm {

template <typename Value>
Value present(const std::optional<Value>& value) {
    if (!value) throw std::logic_error("a value is missing");
    return *value;
}

inline Bytes bytes_of(std::string_view text) {
    return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

inline std::string text_of(Bytes private_data) {
    return {private_data.begin(), std::ranges::find(private_data, 0)};
}

inline Message message_of(const Datagram& datagram) {
    return present(Mad::parse(datagram.mad)).message;
}

/// An adapter's agent, and its user.
struct Side {
    IpAddress address;
    Agent agent;
    std::function<void(const Event&)> on_event;
};

/// Two agents on a wire, in virtual time.
class TwoAgents {
public:
    static constexpr Duration latency = std::chrono::microseconds(50);
    /// When each copy of a datagram arrives. With none, it is lost.
    using Delays = std::vector<Duration>;

    Side client{ip("198.51.100.1"), Agent({.ca_guid = 0xa, .first_id = 0xffffffff}), {}};
    Side server{ip("198.51.100.2"), Agent({.ca_guid = 0xb, .first_id = 0x100}), {}};
    std::function<Delays(const Datagram&)> carry;
    Time now = Time{} + std::chrono::hours(1);

    /// With a time-wait of 17 s.
    static Req request(const Side& from, const Side& to, std::uint32_t qp) {
        return {.qp = qp,
                .path = {.local_gid = from.address, .remote_gid = to.address, .ack_timeout = 22}};
    }

    void after(Duration delay, std::function<void()> action) {
        agenda_.emplace(now + delay, std::move(action));
    }
    void run_for(Duration length) {
        const Time end = now + length;
        run_until(end);
        now = end;
    }
    void run_until_idle() { run_until(never); }

private:
    void run_until(Time end) {
        for (;;) {
            serve(client);
            serve(server);
            const Time planned = agenda_.empty() ? never : agenda_.begin()->first;
            const Time next =
                std::min({planned, client.agent.next_tick(), server.agent.next_tick()});
            if (next >= end) return;
            now = next;
            if (next == planned) {
                agenda_.extract(agenda_.begin()).mapped()();
            } else {
                client.agent.tick(now);
                server.agent.tick(now);
            }
        }
    }

    void serve(Side& side) {
        while (const auto event = side.agent.take_event()) side.on_event(*event);
        while (const auto datagram = side.agent.take_datagram()) {
            Side& to = datagram->header.destination == client.address ? client : server;
            for (const Duration delay : carry(*datagram)) {
                after(delay, [this, &to, copy = *datagram] { to.agent.receive(copy, now); });
            }
        }
    }

    std::multimap<Time, std::function<void()>> agenda_;
};

}  // namespace softhca::transport::cm
