#include "device/mad/session.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "fabric/ipc/long_message.hpp"
#include "os/log.hpp"
#include "os/proc_folder.hpp"

namespace softhca::device::mad {
namespace {

/// Another program may have come to the new daemon first, and taken its methods.
void register_again(DaemonConnection& daemon, AgentId agent, Registration& registration) {
    try {
        daemon.call(Register{registration, agent});
    } catch (const os::Error& error) {
        if (error.code() != EINVAL) throw;
        os::warn(os::text("softhca: after the daemon's restart, management agent ", agent,
                          " serves no requests: ", error.what()));
        registration.methods = {};
        daemon.call(Register{registration, agent});
    }
}

/// Only the daemon keeps one, so that its death wakes whoever waits for the pipe.
os::Descriptor new_writer_for(int reader) {
    return os::reopen(reader, O_WRONLY | O_NONBLOCK, "cannot open the management port's pipe");
}

}  // namespace

os::Descriptor make_port_pipe(bool is_blocking) {
    std::array<int, 2> ends{};
    os::check(pipe2(ends.data(), O_CLOEXEC | (is_blocking ? 0 : O_NONBLOCK)),
              "cannot open the management port");
    const os::Descriptor writer(ends[1]);
    return os::Descriptor(ends[0]);
}

Session::Session(Attachment& attachment, const View::Device& device, Role role, int reader)
    : attachment_(attachment), device_(device), role_(role), folder_(attachment.settings()) {
    attachment.tell_of_fabric_faults();
    if (!with_retries([&] { return open(reader); }))
        throw os::ExpectedError(EAGAIN, "another subnet manager runs on this port");
}

bool Session::open(int reader) {
    if (directory_ && directory_->is_stale())
        throw os::Error(ENODEV, "the fabric ", folder_.path(), " was taken down");
    if (device_.adapter.has_port()) attachment_.hold_ports();
    DaemonConnection daemon(folder_);
    const Open request{.adapter = device_.adapter,
                       .device_name = decltype(Open::device_name)::of(device_.name),
                       .role = role_};
    const Open::Reply opened = daemon.call(request, new_writer_for(reader).get());
    if (opened.is_taken != 0) return false;
    if (opened.is_new != 0) restore(daemon);
    if (opened.is_new != 0 && directory_) ++revivals_;
    if (!directory_) directory_ = Directory::open_in(folder_.state());
    daemon_ = std::move(daemon);
    fork_generation_ = Attachment::fork_generation();
    return true;
}

void Session::restore(DaemonConnection& daemon) {
    if (role_ != Role::agents) return;
    if (const Capture* capture = attachment_.capture())
        daemon.call(Configure{}, capture->file().get());
    if (const auto& log = attachment_.view().test_log) daemon.call(LogStrikes{}, log->file().get());
    const transport::Duration since = attachment_.since().time_since_epoch();
    for (const Fault& fault : attachment_.settings().faults) {
        daemon.call(Configure{attachment_.seed(), since.count(),
                              decltype(Configure::spec)::of(fault.text)});
    }
    for (auto& [agent, registration] : agents_) register_again(daemon, agent, registration);
    for (const auto& [transaction, message] : unanswered_)
        daemon.call(Send{head_of(message)}, file_for(message).get());
}

void Session::reach_daemon(int reader) {
    if (daemon_ && fork_generation_ == Attachment::fork_generation() && daemon_->is_open()) return;
    try {
        if (!with_retries([&] { return open(reader); }))
            throw os::Error(EBUSY, "another subnet manager has taken the port");
        last_writer_ = {};
    } catch (const os::Error&) {
        last_writer_ = new_writer_for(reader);
        throw;
    }
}

template <typename Request>
typename Request::Reply Session::call(int reader, const Request& request, int attachment) {
    return with_retries([&] {
        reach_daemon(reader);
        return daemon_->call(request, attachment);
    });
}

AgentId Session::add_agent(int reader, const Registration& registration) {
    const AgentId agent = call(reader, Register{registration}).agent;
    agents_[agent] = registration;
    return agent;
}

void Session::remove_agent(int reader, AgentId agent) {
    call(reader, Unregister{agent});
    agents_.erase(agent);
    std::erase_if(unanswered_, [&](const auto& entry) { return get<0>(entry.first) == agent; });
}

Session::Transaction Session::transaction_of(const transport::mad::Message& message) {
    const auto header = transport::mad::Header::of(message.bytes);
    return {message.envelope.agent, header.management_class,
            static_cast<std::uint32_t>(header.transaction)};
}

void Session::send(int reader, const transport::mad::Message& message) {
    call(reader, Send{head_of(message)}, file_for(message).get());
    if (message.envelope.timeout_ms != 0 &&
        !transport::mad::Header::of(message.bytes).is_response()) {
        unanswered_[transaction_of(message)] = message;
    }
}

std::optional<Session::Arrival> Session::fetch(int reader, std::size_t room) {
    using transport::mad::mad_size;
    room = std::min(room, transport::mad::max_message_size);
    os::Descriptor file;
    Fetch request{static_cast<std::uint32_t>(std::min(room, mad_size)),
                  static_cast<std::uint32_t>(room)};
    Head head = call(reader, request).head;
    if (head.size > request.room && head.size <= room) {
        try {
            file = make_message_file();
        } catch (const os::Error&) {
            call(reader, Fetch{});  // the message stays, so the pipe needs its byte back
            throw;
        }
        request.room = request.room_with_file;
        head = call(reader, request, file.get()).head;
    }
    if (head.size == 0) return std::nullopt;
    if (head.size > request.room)
        return Arrival{{head.envelope, {head.bytes.begin(), head.bytes.end()}}, head.size};

    Arrival arrival{message_of(head, file), head.size};
    // A response of our own that comes back has another's transaction ID.
    if ((head.envelope.status != 0) != transport::mad::Header::of(head.bytes).is_response())
        unanswered_.erase(transaction_of(arrival.message));
    return arrival;
}

}  // namespace softhca::device::mad
