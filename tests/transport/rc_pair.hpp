#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

#include "tests/transport/harness/node.hpp"

namespace softhca::transport {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

using Contents = std::vector<std::uint8_t>;
using Statuses = std::vector<Status>;

/// Byte i is i % 251, so no two packets of a message look alike.
inline Contents pattern(std::size_t size) {
    Contents bytes(size);
    for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::uint8_t>(i % 251);
    return bytes;
}

inline Contents zeros(std::size_t size) {
    return Contents(size);
}

inline Contents contents(const Sge& range) {
    return {bytes_at(range).begin(), bytes_at(range).end()};
}

inline std::uint64_t value_at(const Sge& range) {
    std::uint64_t value = 0;
    std::memcpy(&value, bytes_at(range).data(), sizeof value);
    return value;
}

inline Sge empty_buffer(Node& node, std::uint32_t size, Rights rights = {}) {
    return node.regions.allocate(size, rights);
}

inline Sge full_buffer(Node& node, std::uint32_t size, Rights rights = {}) {
    const Sge range = node.regions.allocate(size, rights);
    std::ranges::copy(pattern(size), bytes_at(range).begin());
    return range;
}

inline Statuses statuses(const std::vector<Completion>& completions) {
    Statuses result;
    for (const Completion& completion : completions) result.push_back(completion.status);
    return result;
}

inline Statuses successes(std::size_t count) {
    Statuses result(count, Status::success);
    return result;
}

/// Two connected QPs with a path MTU of 1024. A makes the requests, from PSN 0x100 on.
class RcPair : public testing::Test {
protected:
    static constexpr Duration timeout = 4096ns * (1 << 14);
    static constexpr Duration round_trip = 2us;

    RcPair() { connect(Psn(0x100)); }

    void connect(Psn first) {
        a.connect(b, first, Psn(0x900));
        b.connect(a, Psn(0x900), first);
    }

    /// Posts a signalled request on A. Identifiers count from 0.
    void post(Operation operation, const Ranges& local, const Sge& remote = {},
              SendRequest request = {}) {
        request.id = requests_++;
        request.operation = operation;
        request.signaled = true;
        request.remote_address = remote.address;
        request.remote_key = remote.key;
        a.post(request, local);
    }

    void send(std::uint32_t size) { post(Operation::send, {full_buffer(a, size)}); }
    void write(std::uint32_t size) {
        post(Operation::write, {full_buffer(a, size)}, empty_buffer(b, size));
    }

    // These return the buffer that will be filled.

    Sge read(const Sge& remote) {
        const Sge local = empty_buffer(a, remote.length);
        post(Operation::read, {local}, remote);
        return local;
    }

    Sge fetch_add(const Sge& counter, std::uint64_t addend) {
        const Sge local = empty_buffer(a, atomic_size);
        post(Operation::fetch_add, {local}, counter, {.operands = {.swap_or_add = addend}});
        return local;
    }

    Sge post_receive(std::uint32_t size) {
        const Sge buffer = empty_buffer(b, size);
        b.post_receive(receives_++, {buffer});
        return buffer;
    }

    /// Sends the node's peer a packet of our own making, in the node's name.
    void forge(const Node& node, Packet packet, Bytes payload = {}) {
        packet.destination_qp = node.attributes.remote_qp;
        network.inject(node.attributes.route, packet, payload);
    }

    std::vector<SentFrame> sent_by(const Node& node) const {
        std::vector<SentFrame> frames = network.log();
        std::erase_if(frames, [&](const SentFrame& sent) { return sent.from != &node; });
        return frames;
    }

    /// The node's frames as OPCODE@PSN, ACK@PSN or NAK-SYNDROME@PSN, all in hexadecimal.
    std::string trace(const Node& node) const {
        std::ostringstream out;
        out << std::hex;
        for (const SentFrame& sent : sent_by(node)) {
            const Packet& packet = sent.packet;
            const int opcode = static_cast<int>(packet.opcode);
            if (out.tellp() > 0) out << ' ';
            if (packet.opcode != Opcode::acknowledge) {
                out << opcode / 16 << opcode % 16;
            } else if (packet.syndrome < 0x20) {
                out << "ACK";
            } else {
                out << "NAK-" << int{packet.syndrome};
            }
            out << '@' << packet.psn.value();
        }
        return out.str();
    }

    Network network;
    Node a{network, "198.51.100.1", 0x11};
    Node b{network, "198.51.100.2", 0x22};

private:
    std::uint64_t requests_ = 0;
    std::uint64_t receives_ = 0;
};

}  // namespace softhca::transport
