#pragma once

#include <cstring>
#include <functional>
#include <vector>

#include "device/memory/memory_region.hpp"
#include "device/queues/queue_pair.hpp"
#include "tools/common/verbs.hpp"

namespace softhca::bench::stages {

/// A device on a private fabric, with a CQ and the memory that messages go from and to.
class Fixture {
public:
    static constexpr std::uint32_t depth = 128;

    explicit Fixture(std::uint32_t largest_message)
        : pages_each_(largest_message / sizeof(Page) + 2), pages_(2 * pages_each_ + 2) {
        keyed.set_domains(&domain_, &domain_);
    }

    // The buffers start at different offsets in their pages. Otherwise a load would wait for a
    // store whose address has the same low 12 bits (4K aliasing).
    std::uint8_t* source() { return start() + 2 * sizeof(Page); }
    std::uint8_t* target() { return source() + pages_each_ * sizeof(Page) + 1024; }
    /// A buffer for one frame, whose payload starts a cache line as it does in a ring.
    std::uint8_t* slot() { return slot_payload() - 40; }
    std::uint8_t* slot_payload() { return start() + 2048; }

    transport::Sge range(const std::uint8_t* bytes, std::uint32_t size) const {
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
        common::QpAddress address{.number = peer.number()};
        std::memcpy(&address.gid, &context.adapter().gids[1], sizeof address.gid);
        common::modify_to_rts(address, IBV_MTU_4096,
                              std::bind_front(&device::QueuePair::modify, &qp));
    }

    /// Posts a request of `size` bytes to `from`. For a send, it first posts a receive to `to`.
    void post(device::QueuePair& from, device::QueuePair& to, ibv_wr_opcode opcode,
              std::uint32_t size) {
        const auto destination = reinterpret_cast<std::uintptr_t>(target());
        if (opcode == IBV_WR_SEND) {
            ibv_sge buffer{destination, size, region_.local_key()};
            ibv_recv_wr receive{.sg_list = &buffer, .num_sge = 1};
            ibv_recv_wr* bad = nullptr;
            common::require(to.post_receive(&receive, &bad) == 0, "post a receive");
        }
        ibv_sge message{reinterpret_cast<std::uintptr_t>(source()), size, region_.local_key()};
        ibv_send_wr request{.sg_list = &message, .num_sge = 1, .opcode = opcode};
        request.wr.rdma = {destination, region_.remote_key()};
        ibv_send_wr* bad = nullptr;
        common::require(from.post_send(&request, &bad) == 0, "post a request");
    }

    /// Polls the CQ once, and returns the number of completions. Throws if one is an error.
    std::size_t poll() {
        const std::size_t count = cq.poll(completions_);
        for (const ibv_wc& completion : std::span(completions_).first(count)) {
            common::require(completion.status == IBV_WC_SUCCESS, "complete a request");
        }
        return count;
    }

    transport::Route route() const {
        const transport::IpAddress& both = context.adapter().gids[1];
        return transport::Route({.source = both, .destination = both});
    }

    device::Engine& engine() { return process_state_.engine_for(context.adapter()); }

private:
    struct alignas(4096) Page {
        std::array<std::uint8_t, 4096> bytes;
    };

    std::uint8_t* start() { return reinterpret_cast<std::uint8_t*>(pages_.data()); }

    device::ProcessState process_state_{fabric::Settings::parse(
        [](std::string_view variable) { return variable == "SOFTHCA_FABRIC" ? "new" : nullptr; })};
    std::size_t pages_each_;
    std::vector<Page> pages_;
    std::uintptr_t address_ = reinterpret_cast<std::uintptr_t>(start());

public:
    device::Context context{process_state_, process_state_.view().devices[0]};
    device::CompletionQueue cq{context, 2 * depth, {}, nullptr};
    device::KeyedMemory keyed{context.keys()};

private:
    device::ProtectionDomain domain_{context};
    device::MemoryRegion region_{domain_,
                                 {address_, pages_.size() * sizeof(Page), address_},
                                 IBV_ACCESS_LOCAL_WRITE | common::remote_access};
    std::array<ibv_wc, 32> completions_{};
};

}  // namespace softhca::bench::stages
