#pragma once

#include <string>

#include "device/context/context.hpp"
#include "fabric/membership.hpp"
#include "transport/host.hpp"
#include "transport/wire/network_header.hpp"

namespace softhca::device {

/// A requester whose retries have run out, and what is known around it.
struct Silence {
    const Context& context;
    const Membership& fabric;
    const QpRecord& own;
    const transport::NetworkHeader& path;
    bool has_heard_peer;  ///< ever, on this connection

    /// The cause and the cure, as far as they are known.
    std::string explain(const transport::Failure& failure) const;

private:
    // Each of these is empty if it finds nothing wrong.
    std::string blame_own_port() const;
    std::string blame_subnet() const;
    std::string blame_peer() const;
    std::string blame_settings(const QpRecord& peer) const;

    /// What may be wrong beyond the port, where nothing is known for certain.
    std::string guess_at_path(std::uint64_t longest_packet) const;
};

}  // namespace softhca::device
