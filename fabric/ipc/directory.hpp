#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "fabric/ipc/blocked_responses.hpp"
#include "fabric/ipc/nak_reason_log.hpp"
#include "fabric/ipc/subscriptions.hpp"
#include "os/descriptor.hpp"
#include "os/mapping.hpp"

namespace softhca::device {

/// Names a process that has a device open. Never reused within a fabric's folder; 0 is nobody.
using MemberId = std::uint32_t;

inline constexpr std::uint32_t qp_block_size = 256;
inline constexpr std::uint32_t qp_block_count = (1U << 24) / qp_block_size;
/// The first block holds QP 0 and QP 1, and the last one the multicast QP.
inline constexpr std::uint32_t usable_qp_blocks = qp_block_count - 2;

inline constexpr std::string_view member_socket_prefix = "member-";
std::string member_socket_name(MemberId member);
std::string relay_socket_name(MemberId member);
std::string port_socket_name(std::uint64_t guid);
std::string port_lock_name(std::uint64_t guid);

/// The file of the Directory. Members lock the bytes below 2^32, and XRC domains those above.
os::Descriptor open_directory_file(const os::Descriptor& folder, int flags = 0);

/// Who owns which QP numbers: a file that the daemon writes and every member maps. It outlives the
/// daemon, and so do the locks on it by which members prove that they live.
class Directory {
public:
    struct Contents {
        std::atomic<MemberId> last_member;
        /// Leases go round the usable blocks. This is the latest, and how many they have passed.
        std::atomic<std::uint32_t> last_block;
        std::atomic<std::uint64_t> blocks_passed;
        std::array<std::atomic<MemberId>, qp_block_count> owners;
        Subscriptions subscriptions;
        Refusals refusals;
        /// Rises when the daemon has published something that members must apply.
        std::atomic<std::uint64_t> news;
        WaitingAnswers waiting_answers;
    };

    /// For the daemon: opens the file in the fabric's state folder, and makes it if need be.
    static Directory create_in(const os::Descriptor& folder);
    static Directory open_in(const os::Descriptor& folder);

    Contents& contents() const { return *mapping_.as<Contents>(); }

    MemberId owner_of(std::uint32_t qpn) const noexcept {
        // Pairs with the store in the daemon's Members::lease.
        const std::uint32_t block = qpn / qp_block_size % qp_block_count;
        return contents().owners[block].load(std::memory_order_acquire);
    }

    /// True for a number that this fabric has yet to reach, such as one of another fabric.
    bool is_foreign(std::uint32_t qpn) const;

    /// Holds until this object, and every forked copy of it, has gone.
    void prove_alive(MemberId member) const;
    /// Whether another Directory holds that proof.
    bool is_alive(MemberId member) const;

    /// Whether the fabric has been taken down since this was opened.
    bool is_stale() const;

private:
    explicit Directory(os::Descriptor file);

    os::Descriptor file_;
    os::Mapping mapping_;
};

}  // namespace softhca::device
