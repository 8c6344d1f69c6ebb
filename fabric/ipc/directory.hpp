#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "fabric/ipc/blocked_responses.hpp"
#include "fabric/ipc/nak_reason_log.hpp"
#include "fabric/ipc/shared_file.hpp"
#include "fabric/ipc/subscriptions.hpp"
#include "os/mapping.hpp"

namespace softhca::fabric {

/// Identifies a member of the fabric, which is a process that has a device open. An ID is never
/// reused within a fabric's folder, and 0 means no member.
using MemberId = std::uint32_t;

inline constexpr std::uint32_t qp_block_size = 256;
inline constexpr std::uint32_t qp_block_count = (1U << 24) / qp_block_size;
/// The first block holds QP 0 and QP 1, and the last one the multicast QP.
inline constexpr std::uint32_t usable_qp_blocks = qp_block_count - 2;

inline constexpr std::string_view member_socket_prefix = "member-";
std::string member_socket_name(MemberId member);
std::string relay_socket_name(MemberId member);
std::string port_socket_name(std::uint64_t guid);
std::string lender_socket_name(std::uint64_t guid);
std::string port_lock_name(std::uint64_t guid);

/// Opens the file of the QpDirectory. Members lock bytes below 2^32, and XRC domains those above.
os::Descriptor open_directory_file(const os::Descriptor& folder);

/// Records which member owns each block of QP numbers, in a file that the daemon writes and every
/// member maps. The file outlives the daemon, and so do the locks on it by which members show that
/// they are alive. Copies of this object share one descriptor and one mapping.
class QpDirectory {
public:
    struct Contents {
        FormatTag tag;
        std::atomic<MemberId> last_member;
        /// The daemon leases the usable blocks in a circle. These are the block that it leased
        /// last, and the number of blocks that it has stepped over since the fabric was made.
        std::atomic<std::uint32_t> last_block;
        std::atomic<std::uint64_t> blocks_passed;
        std::array<std::atomic<MemberId>, qp_block_count> owners;
        Subscriptions subscriptions;
        NakReasonLog nak_reasons;
        /// Rises whenever the daemon has published faults or a subnet that members must apply.
        std::atomic<std::uint64_t> config_generation;
        BlockedResponses blocked_responses;
    };

    /// For the daemon: opens the file in the fabric's state folder, and makes it if need be.
    static QpDirectory create_in(const os::Descriptor& folder);
    static QpDirectory open_in(const os::Descriptor& folder) { return QpDirectory(folder); }
    /// Whether the folder was last used by a version of softhca with other file formats.
    static bool is_of_other_version(const os::Descriptor& folder);

    Contents& contents() const { return *contents_; }

    MemberId owner_of(std::uint32_t qpn) const noexcept {
        // Pairs with the store in the daemon's Members::lease.
        const std::uint32_t block = qpn / qp_block_size % qp_block_count;
        return contents().owners[block].load(std::memory_order_acquire);
    }

    /// Whether this fabric has never leased the number, which suggests that another fabric has.
    bool is_foreign(std::uint32_t qpn) const;

    /// Locks the member's byte of the file. The lock lasts until every copy of this object has
    /// gone, including those in forked children.
    void lock_as_alive(MemberId member) const;
    /// Whether a separately opened QpDirectory holds that lock.
    bool is_alive(MemberId member) const;

    /// Whether the fabric has been taken down since this was opened.
    bool is_stale() const;

private:
    struct MappedFile {
        os::Descriptor descriptor;
        os::Mapping mapping{descriptor, sizeof(Contents)};
    };

    explicit QpDirectory(const os::Descriptor& folder)
        : file_(std::make_shared<MappedFile>(MappedFile{open_directory_file(folder)})) {}

    std::shared_ptr<const MappedFile> file_;
    /// Kept here so that the data path follows only one pointer.
    Contents* contents_ = file_->mapping.as<Contents>();
};

}  // namespace softhca::fabric
