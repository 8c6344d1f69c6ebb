#pragma once

#include <sys/types.h>

#include <array>
#include <deque>
#include <map>

#include "daemon/mad/mad_layer.hpp"
#include "fabric/ipc/mad_protocol.hpp"

namespace softhca::fabric::mad {

/// The management ports that programs have open: what umad and issm files are in the kernel.
class Service {
public:
    Service(EventLoop& loop, Server& server, Adapters& adapters, Ports& ports, Subnet& subnet,
            const StateFolder& folder);

private:
    using AgentId = transport::mad::AgentId;
    using Done = device::mad::Done;

    struct File {
        os::Descriptor writer;
        device::mad::Open request;
        Owner owner;
        /// The exchange's IDs, by the program's. 0 is free.
        std::array<AgentId, transport::mad::max_agents> agents{};
        std::deque<transport::mad::Message> inbox;
        std::size_t inbox_bytes = 0;

        bool is_closed() const;
        bool is_full() const;
        AgentId agent(AgentId own) const;
        void ring() const;
    };

    template <typename Request>
    void serve(typename Request::Reply (Service::*handler)(File&, const Request&, os::Descriptor));

    device::mad::Open::Reply open(Caller& caller, const device::mad::Open& request);
    bool has_subnet_manager(std::uint64_t guid) const;
    void close(ino_t pipe);
    void close_abandoned(std::uint64_t guid, const File* except = nullptr);

    Done configure(File& file, const device::mad::Configure& request, os::Descriptor capture);
    Done log_strikes(File& file, const device::mad::LogStrikes& request, os::Descriptor log);
    device::mad::Register::Reply add_agent(File& file, const device::mad::Register& request,
                                           os::Descriptor);
    Done remove_agent(File& file, const device::mad::Unregister& request, os::Descriptor);
    Done send(File& file, const device::mad::Send& request, os::Descriptor content);
    device::mad::Fetch::Reply fetch(File& file, const device::mad::Fetch& request,
                                    os::Descriptor content);

    EventLoop& loop_;
    Server& server_;
    Adapters& adapters_;
    Subnet& subnet_;
    Exchange exchange_;
    std::map<ino_t, File> files_;       ///< by their pipes
    std::map<int, ino_t> connections_;  ///< and the files that they speak for
};

}  // namespace softhca::fabric::mad
