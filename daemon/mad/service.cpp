#include "daemon/mad/service.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "fabric/ipc/long_message.hpp"

namespace softhca::fabric::mad {

using device::mad::Role;

bool Service::File::is_closed() const {
    pollfd probe{writer.get(), 0, 0};
    return poll(&probe, 1, 0) > 0;
}

bool Service::File::is_full() const {
    return inbox.size() >= 65536 || inbox_bytes >= 4 * transport::mad::max_message_size;
}

Service::AgentId Service::File::agent(AgentId own) const {
    if (own < agents.size() && agents[own] != 0) return agents[own];
    throw os::Error(EINVAL, "there is no agent ", own, ": register it first");
}

void Service::File::ring() const {
    int unread = 0;
    if (inbox.empty() || ioctl(writer.get(), FIONREAD, &unread) < 0 || unread != 0) return;
    // It fails only if the program has just closed the file.
    [[maybe_unused]] const ssize_t written = write(writer.get(), &device::mad::doorbell, 1);
}

template <typename Request>
void Service::serve(typename Request::Reply (Service::*handler)(File&, const Request&,
                                                                os::Descriptor)) {
    server_.serve<Request>([this, handler](Caller& caller, const Request& request) {
        const auto found = connections_.find(caller.connection);
        if (found == connections_.end() || files_.at(found->second).request.role != Role::agents)
            throw os::Error(ENOTCONN, "open a management port first");
        return (this->*handler)(files_.at(found->second), request, std::move(caller.attachment));
    });
}

Service::Service(EventLoop& loop, Server& server, Adapters& adapters, Ports& ports, Subnet& subnet,
                 const StateFolder& folder)
    : loop_(loop),
      server_(server),
      adapters_(adapters),
      subnet_(subnet),
      exchange_(loop, adapters, ports, subnet, folder) {
    std::signal(SIGPIPE, SIG_IGN);
    server_.serve<device::mad::Open>(std::bind_front(&Service::open, this));
    server_.on_close([this](int connection) { connections_.erase(connection); });
    serve(&Service::configure);
    serve(&Service::log_strikes);
    serve(&Service::add_agent);
    serve(&Service::remove_agent);
    serve(&Service::send);
    serve(&Service::fetch);
}

device::mad::Open::Reply Service::open(Caller& caller, const device::mad::Open& request) {
    const int writer = caller.attachment.get();
    struct stat status {};
    if (fstat(writer, &status) < 0 || !S_ISFIFO(status.st_mode) ||
        (fcntl(writer, F_GETFL) & (O_ACCMODE | O_NONBLOCK)) != (O_WRONLY | O_NONBLOCK)) {
        throw os::Error(EINVAL, "a management port needs the non-blocking writing end of a pipe");
    }
    const ino_t pipe = status.st_ino;
    if (files_.contains(pipe)) {
        connections_[caller.connection] = pipe;
        return {};
    }

    const device::Adapter& adapter = request.adapter;
    Adapters::List just_it;
    just_it.add(adapter);
    adapters_.confirm(just_it);
    close_abandoned(adapter.guid);
    const bool is_manager = request.role == Role::subnet_manager;
    if (is_manager && !adapter.is_infiniband())
        throw os::Error(EINVAL, "a subnet manager needs --link-layer infiniband");
    if (is_manager && has_subnet_manager(adapter.guid)) return {.is_taken = 1};
    const device::protocol::WantedDevice named{request.device_name};
    subnet_.plug(just_it.items(), {&named, 1});

    File& file = files_[pipe];
    file.writer = std::move(caller.attachment);
    file.request = request;
    file.owner.general.emplace(device::QpType::ud).name(adapter, request.device_name.view());
    connections_[caller.connection] = pipe;
    adapters_.hold_while_connected(just_it, writer);
    loop_.watch(writer, [this, pipe] {
        if (files_.at(pipe).is_closed()) close(pipe);
    });
    if (is_manager) subnet_.set_is_sm(adapter.guid, true);
    return {.is_new = 1};
}

bool Service::has_subnet_manager(std::uint64_t guid) const {
    return std::ranges::any_of(files_, [&](const auto& entry) {
        const device::mad::Open& opened = entry.second.request;
        return opened.role == Role::subnet_manager && opened.adapter.guid == guid;
    });
}

void Service::close(ino_t pipe) {
    const auto node = files_.extract(pipe);
    const File& file = node.mapped();
    for (const AgentId agent : file.agents) {
        if (agent != 0) exchange_.remove_agent(agent);
    }
    if (file.request.role == Role::subnet_manager)
        subnet_.set_is_sm(file.request.adapter.guid, false);
    // A program does not notice that it has closed the file, and would keep the daemon alive.
    std::erase_if(connections_, [&](const auto& entry) {
        if (entry.second == pipe) shutdown(entry.first, SHUT_RDWR);
        return entry.second == pipe;
    });
    loop_.forget(file.writer.get());
    adapters_.release(file.writer.get());
}

// A request can arrive ahead of the news that the file in its way has been closed.
void Service::close_abandoned(std::uint64_t guid, const File* except) {
    for (auto next = files_.begin(); next != files_.end();) {
        const auto& [pipe, file] = *next++;
        if (&file != except && file.request.adapter.guid == guid && file.is_closed()) close(pipe);
    }
}

Service::Done Service::configure(File& file, const device::mad::Configure& request,
                                 os::Descriptor capture) {
    Owner& owner = file.owner;
    if (capture) {
        owner.subnet_management.emplace(device::QpType::ud, capture.duplicate());
        owner.general.emplace(device::QpType::ud, std::move(capture))
            .name(file.request.adapter, file.request.device_name.view());
    }
    if (!request.spec.view().empty())
        owner.general->add({request.seed, request.since, request.spec});
    exchange_.tap().switch_on();
    return {};
}

Service::Done Service::log_strikes(File& file, const device::mad::LogStrikes& /*request*/,
                                   os::Descriptor log) {
    exchange_.tap().log_strikes(*file.owner.general, std::move(log));
    return {};
}

device::mad::Register::Reply Service::add_agent(File& file, const device::mad::Register& request,
                                                os::Descriptor /*unused*/) {
    const auto first_free =
        static_cast<AgentId>(std::ranges::find(file.agents, 0U) - file.agents.begin());
    const AgentId own = request.agent == device::mad::Register::any ? first_free : request.agent;
    if (own >= file.agents.size() || file.agents[own] != 0) {
        throw os::Error(ENOMEM, "an open management port has ", file.agents.size(),
                        " agents at most: open it once more");
    }
    const std::uint64_t guid = file.request.adapter.guid;
    close_abandoned(guid, &file);
    const auto take = [&file, own](transport::mad::Message message) {
        message.envelope.agent = own;
        file.inbox_bytes += message.bytes.size();
        file.inbox.push_back(std::move(message));
        file.ring();
    };
    file.agents[own] = exchange_.add_agent(guid, request.registration, file.owner,
                                           {[&file] { return file.is_full(); }, take});
    return {own};
}

Service::Done Service::remove_agent(File& file, const device::mad::Unregister& request,
                                    os::Descriptor /*unused*/) {
    exchange_.remove_agent(file.agent(request.agent));
    file.agents[request.agent] = 0;
    return {};
}

Service::Done Service::send(File& file, const device::mad::Send& request, os::Descriptor content) {
    if (file.is_full()) throw os::Error(ENOMEM, "too many messages are unread: receive them first");
    transport::mad::Message message = message_of(request.head, content);
    transport::mad::Envelope& envelope = message.envelope;
    envelope.agent = file.agent(envelope.agent);
    envelope.status = 0;
    if (!file.request.adapter.is_infiniband()) envelope.address.lid = 0;
    if (envelope.address.has_grh == 0) envelope.address.gid = {};
    exchange_.send(std::move(message));
    return {};
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): serve() takes members
device::mad::Fetch::Reply Service::fetch(File& file, const device::mad::Fetch& request,
                                         os::Descriptor content) {
    if (file.inbox.empty()) return {};
    const device::mad::Head head = device::mad::head_of(file.inbox.front());
    if (head.size > request.room) {
        // A client that has only to bring a file comes straight back.
        if (head.size > request.room_with_file) file.ring();
        return {head};
    }
    // Taken first, so that one that cannot be written does not hold up those behind it.
    const transport::mad::Message message = std::move(file.inbox.front());
    file.inbox.pop_front();
    file.inbox_bytes -= head.size;
    file.ring();
    if (head.size > head.bytes.size()) device::mad::write_message(content, message);
    return {head};
}

}  // namespace softhca::fabric::mad
