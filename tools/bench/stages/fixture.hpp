#pragma once

#include <cstring>
#include <functional>
#include <vector>

#include "device/memory/memory_region.hpp"
#include "device/queues/queue_pair.hpp"
#include "tools/bench/verbs.hpp"

namespace softhca::bench::stages {

/// A device on a private fabric, with a CQ and the memory that messages go from and to.
class Workbench {
public:
    static constexpr std::uint32_t depth = 128;

    explicit Workbench(std::uint32_t largest_message)
        : pages_each_(largest_message / sizeof(Page) + 2), pages_(2 * pages_each_ + 2) {
        keyed.set_domains(&domain_, &domain_);
    }

    // At unlike offsets in their pages: a load waits for a store whose address ends the same way.
    std::uint8_t* source() { return start() + 2 * sizeof(Page); }
    std::uint8_t* target() { return source() + pages_each_ * sizeof(Page) + 1024; }
    /// Room for a frame, whose payload starts a cache line as it does in a ring.
    std::uint8_t* slot() { return slot_payload() - 40; }
    std::uint8_t* slot_payload() { return start() + 2048; }

    transport::Range range(const std::uint8_t* bytes, std::uint32_t size) const {
        return {reinterpret_cast<std::uintptr_t>(bytes), size, region_.local_key()};
    }

    device::QueuePair make_qp() {
        return {context,
                {.domain = &domain_,
                 .send_cq = &cq,
                 .receive_cq = &cq,
                 .capacity = {depth, depth, 1, 1, 0},
                 .signals_all = true},
                nullptr};
    }

    void connect(device::QueuePair& qp, const device::QueuePair& peer) const {
        QpAddress address{.number = peer.number()};
        std::memcpy(&address.gid, &context.adapter().gids[1], sizeof address.gid);
        walk_to_rts(address, IBV_MTU_4096, std::bind_front(&device::QueuePair::modify, &qp));
    }

    transport::Route route() const {
        const transport::IpAddress& both = context.adapter().gids[1];
        return transport::Route({.source = both, .destination = both});
    }

    device::Engine& engine() { return attachment_.engine_for(context.adapter()); }

private:
    struct alignas(4096) Page {
        std::array<std::uint8_t, 4096> bytes;
    };

    std::uint8_t* start() { return reinterpret_cast<std::uint8_t*>(pages_.data()); }

    device::Attachment attachment_{device::Settings::parse(
        [](std::string_view variable) { return variable == "SOFTHCA_FABRIC" ? "new" : nullptr; })};
    std::size_t pages_each_;
    std::vector<Page> pages_;
    std::uintptr_t address_ = reinterpret_cast<std::uintptr_t>(start());

public:
    device::Context context{attachment_, attachment_.view().devices[0]};
    device::CompletionQueue cq{context, 2 * depth, {}, nullptr};
    device::KeyedMemory keyed{context.keys()};

private:
    device::ProtectionDomain domain_{context};
    device::MemoryRegion region_{
        domain_, {address_, pages_.size() * sizeof(Page), address_}, IBV_ACCESS_LOCAL_WRITE};
};

}  // namespace softhca::bench::stages
