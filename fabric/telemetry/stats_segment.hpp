#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fabric/config/settings.hpp"
#include "fabric/ipc/directory.hpp"
#include "fabric/telemetry/counters.hpp"

// What each member of a fabric publishes, in a file that it maps and others read. It costs the data
// path a few plain stores, and is still there when the process has crashed.
namespace softhca::device {

inline constexpr std::string_view board_prefix = "board-";
std::string board_name(MemberId member);

/// What a fault has done to an adapter, such that none of its frames pass.
enum class Outage : std::uint8_t { none, failure, port_down, address_change };

struct alignas(64) QpRecord {
    Counters counters;
    std::uint32_t qpn = 0;  ///< 0 while the record is free
    ibv_qp_type type{};
    ibv_qp_state state{};
    std::uint32_t index = 0;  ///< in the order in which its process made them, from 1
    std::uint64_t guid = 0;   ///< of its adapter
    // These are as given to ibv_modify_qp, and zero until then.
    transport::IpAddress address;
    transport::IpAddress peer_address;
    std::uint32_t peer_qpn = 0;
    std::uint32_t mtu = 0;
    std::uint32_t first_send_psn = 0;
    std::uint32_t first_receive_psn = 0;
    std::uint8_t max_rd_atomic = 0;
    std::uint8_t max_dest_rd_atomic = 0;

    Outage outage = Outage::none;              ///< the latest that has cost it a frame
    std::uint64_t received_before_outage = 0;  ///< packets
    std::uint64_t frames_lost_to_outages = 0;  ///< which count among its injected faults
};

/// What a process has made on an adapter, and not destroyed.
struct Holdings {
    std::uint64_t pds = 0;
    std::uint64_t cqs = 0;
    std::uint64_t regions = 0;
    std::uint64_t registered_bytes = 0;
};

struct PortRecord {
    std::uint64_t guid = 0;  ///< 0 while the record is free
    transport::IpAddress address;
    FixedText<64> device;  ///< as this process calls it; empty in a keeper
    Counters counters;     ///< of its destroyed QPs, and of frames that reached none
    Holdings holdings;
};

struct ProcessRecord {
    std::uint64_t edition = 0;    ///< odd while counts move from a QP to its port
    std::uint64_t news_seen = 0;  ///< the latest Directory::Contents::news that it has applied
    std::uint64_t capture = 0;    ///< stands for the file that it captures to, or is 0
    std::int32_t pid = 0;         ///< in its own PID namespace
    FixedText<60> name;
    std::array<PortRecord, max_devices> ports;
};

/// The writing side. Whoever changes which records there are keeps all other callers out.
class Board {
public:
    Board(const os::Descriptor& folder, MemberId member);

    ProcessRecord& process() const { return *head_.as<ProcessRecord>(); }
    void add_port(const Adapter& adapter, std::string_view device);
    void add_block(std::uint32_t first_qpn);

    /// The QP's lock guards the record.
    QpRecord& record_of(std::uint32_t qpn) const;
    /// Frees the record, and adds its counts to its port's.
    void retire(QpRecord& record);
    /// For what belongs to no QP. An unknown GUID stands for the first port.
    [[gnu::noinline]] void count(std::uint64_t guid, Counter counter,
                                 std::uint64_t amount = 1) const;
    /// 0 if none of its ports has that address.
    std::uint64_t guid_at(const transport::IpAddress& address) const;
    void show(std::uint64_t guid, const Holdings& holdings) const {
        port_of(guid).holdings = holdings;
    }

private:
    PortRecord& port_of(std::uint64_t guid) const;

    os::Descriptor file_;
    os::Mapping head_;
    std::map<std::uint32_t, os::Mapping> blocks_;  ///< by their first QP numbers
};

/// A copy of a board.
struct BoardCopy {
    ProcessRecord process;
    std::vector<QpRecord> qps;  ///< those in use

    /// Nothing if that member has no board, or one of another version.
    static std::optional<BoardCopy> read(const os::Descriptor& folder, MemberId member);
};

// These read no more than they return.
std::optional<ProcessRecord> read_process(const os::Descriptor& folder, MemberId member);
std::optional<QpRecord> read_qp(const os::Descriptor& folder, MemberId member, std::uint32_t qpn);

}  // namespace softhca::device
