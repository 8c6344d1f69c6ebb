#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "fabric/ipc/daemon_connection.hpp"
#include "fabric/ipc/device_view.hpp"
#include "fabric/ipc/directory.hpp"
#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/telemetry/stats_segment.hpp"

namespace softhca::device {

/// A process's place in its fabric, for as long as it has a device open.
///
/// The const functions, except daemon_socket(), are safe from any thread at any time; the rest need
/// the caller's lock. Destruction only closes and unmaps, so a forked child may destroy its copy.
class Membership {
public:
    /// Joins as a user of the view's adapters. The daemon writes to the eventfd `bell` when it has
    /// news. An `inherited` folder is used in place of the settings' path, unless it has gone.
    Membership(const Settings& settings, const View& view, int bell = -1,
               const std::optional<FabricFolder>& inherited = {});

    MemberId id() const { return id_; }
    MemberId newest_member() const { return directory_.contents().last_member; }
    const FabricFolder& folder() const { return folder_; }
    /// Whether the fabric has been taken down.
    bool is_stale() const { return directory_.is_stale(); }

    /// The first of `qp_block_size` QP numbers that nobody else in the fabric has. May rejoin.
    std::uint32_t lease_block();
    /// 0 if nobody has leased that number.
    MemberId owner_of(std::uint32_t qpn) const noexcept { return directory_.owner_of(qpn); }
    bool is_foreign(std::uint32_t qpn) const { return directory_.is_foreign(qpn); }

    Subscriptions& subscriptions() const { return directory_.contents().subscriptions; }

    WaitingAnswers& waiting_answers() const { return directory_.contents().waiting_answers; }
    Refusals& refusals() const { return directory_.contents().refusals; }
    std::uint64_t news() const { return directory_.contents().news; }
    /// What a QP's process has published of it, and of itself.
    std::optional<QpRecord> look_up(std::uint32_t qpn) const {
        return read_qp(folder_.state(), owner_of(qpn), qpn);
    }
    std::optional<ProcessRecord> process_of(std::uint32_t qpn) const {
        return read_process(folder_.state(), owner_of(qpn));
    }

    /// Where other members' connections arrive.
    const os::Descriptor& listener() const { return listener_; }
    /// Needs no daemon. Empty if that member has gone.
    os::Descriptor connect_to(MemberId member) const;
    /// What comes in by a port arrives apart, so it reaches no process that has not asked for it.
    void listen_for_relays();
    const os::Descriptor& relay_listener() const { return relay_listener_; }
    os::Descriptor connect_for_relay(MemberId member) const;
    /// To whoever owns the port of this adapter.
    os::Descriptor connect_to_port(std::uint64_t guid) const;

    /// Hangs up when the daemon dies; -1 once the fabric is down. It may be a new socket, even
    /// under the same number, after rejoin() or lease_block().
    int daemon_socket() const { return daemon_.socket(); }
    /// Joins a new daemon under the same id, unless the old one is still there or the fabric was
    /// taken down. A failure gives a warning, and leaves daemon_socket() at -1.
    void rejoin();

private:
    struct Admission;
    explicit Membership(Admission admission);
    static Admission admit(const Settings& settings, const View& view, int bell,
                           const std::optional<FabricFolder>& inherited);

    /// False if the fabric is down.
    bool reconnect();

    FabricFolder folder_;
    std::unique_ptr<protocol::Join> request_;  ///< too large for a small stack
    int bell_;
    MemberId id_;
    DaemonConnection daemon_;  // closes last, so the daemon finds the proof of life already gone
    Directory directory_;
    os::Descriptor listener_;
    os::Descriptor relay_listener_;
};

}  // namespace softhca::device
