// The commands that librdmacm writes to an event channel.
#include <fcntl.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "device/cm/command_handler.hpp"
#include "os/log.hpp"
#include "verbs-provider/boundary/c_boundary.hpp"
#include "verbs-provider/cm/node.hpp"
#include "verbs-provider/cm/translation.hpp"

namespace softhca::provider::cm {
namespace {

using Call = device::cm::CommandHandler;

/// The oldest kernel headers that we build with lack this command. In the kernel, `argument` is the
/// first member of a longer union.
constexpr std::uint32_t write_cm_event_command = 24;
struct WriteCmEvent {
    std::uint32_t id;
    std::uint32_t reserved;
    std::uint32_t event;
    std::uint32_t status;
    std::uint64_t argument;
};

class Command {
public:
    Command(const void* data, std::size_t size) {
        if (data == nullptr || size < sizeof header_) throw os::Error(EINVAL, "it has no header");
        std::memcpy(&header_, data, sizeof header_);
        if (size < sizeof header_ + header_.in) throw os::Error(EINVAL, "it is cut short");
        body_ = static_cast<const char*>(data) + sizeof header_;
    }

    std::uint32_t number() const { return header_.cmd; }
    std::string name() const {
        // clang-format off
        static constexpr std::array names{
            "CREATE_ID", "DESTROY_ID", "BIND_IP", "RESOLVE_IP", "RESOLVE_ROUTE", "QUERY_ROUTE",
            "CONNECT", "LISTEN", "ACCEPT", "REJECT", "DISCONNECT", "INIT_QP_ATTR", "GET_EVENT",
            "GET_OPTION", "SET_OPTION", "NOTIFY", "JOIN_IP_MCAST", "LEAVE_MCAST", "MIGRATE_ID",
            "QUERY", "BIND", "RESOLVE_ADDR", "JOIN_MCAST", "RESOLVE_IB_SERVICE", "WRITE_CM_EVENT"};
        // clang-format on
        return number() < names.size() ? os::text("RDMA_USER_CM_CMD_", names[number()])
                                       : os::text("the unknown command ", number());
    }

    /// Older libraries stop after `least` bytes. The rest then reads as zeros.
    template <typename Body>
    Body body(std::size_t least = sizeof(Body)) const {
        if (header_.in < least) throw os::Error(EINVAL, name(), " is too short");
        Body result{};
        std::memcpy(&result, body_, std::min<std::size_t>(header_.in, sizeof result));
        return result;
    }

    /// Stores what `answer` returns. It is not called unless there is room for `least` bytes.
    template <typename Answer, typename Response = std::invoke_result_t<Answer>>
    void respond(std::uint64_t address, Answer answer, std::size_t least = sizeof(Response)) const {
        if (address == 0 || header_.out < least) {
            throw os::Error(EINVAL, name(), " has no room for its response");
        }
        const Response response = answer();
        std::memcpy(reinterpret_cast<void*>(address), &response,
                    std::min<std::size_t>(header_.out, sizeof response));
    }

private:
    rdma_ucm_cmd_hdr header_{};
    const char* body_ = nullptr;
};

fabric::cm::SocketAddress required_address(const sockaddr_in6& address) {
    if (const auto given = socket_address(address)) return *given;
    throw os::Error(EINVAL, "the address has no family");
}

bool is_link_local(const sockaddr_in6& address) {
    return address.sin6_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.sin6_addr);
}

/// The interface that a link-local source names, or 0 for any other address.
std::uint32_t scope_of_source(const sockaddr_in6& source) {
    if (!is_link_local(source)) return 0;
    if (source.sin6_scope_id == 0)
        throw os::Error(EINVAL, "a link-local address needs sin6_scope_id, as in fe80::1%lo");
    std::array<char, IF_NAMESIZE> name{};
    if (if_indextoname(source.sin6_scope_id, name.data()) == nullptr && errno == ENXIO)
        throw os::Error(ENODEV, "sin6_scope_id ", source.sin6_scope_id, " names no interface");
    return source.sin6_scope_id;
}

void bind_id(Call& call, const rdma_ucm_bind_ip& request) {
    device::cm::CmId& id = call.id(request.id);
    if (!id.has_address()) id.scope = scope_of_source(request.addr);
    call.bind(request.id, required_address(request.addr));
}

void resolve_address(Call& call, const rdma_ucm_resolve_ip& request) {
    device::cm::CmId& id = call.id(request.id);
    if (!id.has_address()) id.scope = scope_of_source(request.src_addr);
    if (id.scope == 0 && is_link_local(request.dst_addr)) id.scope = request.dst_addr.sin6_scope_id;
    call.resolve_address(request.id, socket_address(request.src_addr),
                         required_address(request.dst_addr));
}

template <typename Value>
Value option_value(const rdma_ucm_set_option& request) {
    static constexpr std::array names{"TOS", "REUSEADDR", "AFONLY", "ACK_TIMEOUT"};
    if (request.optlen != sizeof(Value) || request.optval == 0) {
        throw os::Error(EINVAL, "RDMA_OPTION_ID_", names.at(request.optname),
                        " takes an optlen of ", sizeof(Value));
    }
    Value value{};
    std::memcpy(&value, reinterpret_cast<const void*>(request.optval), sizeof value);
    return value;
}

void set_option(Call& call, const rdma_ucm_set_option& request) {
    constexpr std::uint8_t longest_timeout = 31;
    device::cm::CmId& id = call.id(request.id);
    if (request.level != RDMA_OPTION_ID) throw os::Error(ENOSYS, "only RDMA_OPTION_ID has options");
    switch (request.optname) {
    case RDMA_OPTION_ID_TOS: id.traffic_class = option_value<std::uint8_t>(request); return;
    case RDMA_OPTION_ID_REUSEADDR:
        return call.reuse_address(request.id, option_value<int>(request) != 0);
    case RDMA_OPTION_ID_AFONLY:
        return call.restrict_family(request.id, option_value<int>(request) != 0);
    case RDMA_OPTION_ID_ACK_TIMEOUT:
        if (id.qp_kind != fabric::cm::QpKind::rc && id.qp_kind != fabric::cm::QpKind::xrc_send)
            throw os::Error(EINVAL, "only an RC or XRC sender has an ACK time-out");
        id.ack_timeout = std::min(option_value<std::uint8_t>(request), longest_timeout);
        return;
    default: throw os::Error(ENOSYS, "there is no option ", request.optname);
    }
}

void reject(Call& call, const rdma_ucm_reject& request) {
    using transport::cm::RejectReason;
    fabric::cm::ConnParam params{.private_size = request.private_data_len};
    std::copy_n(request.private_data, params.private_size, params.private_bytes.begin());
    call.reject(request.id,
                request.reason != 0 ? RejectReason{request.reason} : RejectReason::consumer,
                params);
}

rdma_ucm_accept accept_body(const Command& command) {
    return command.body<rdma_ucm_accept>(offsetof(rdma_ucm_accept, ece));
}

void run(Call& call, const Command& command) {
    switch (command.number()) {
    case RDMA_USER_CM_CMD_CREATE_ID: {
        const auto request = command.body<rdma_ucm_create_id>();
        return command.respond(request.response, [&] {
            return call.create_id(request.uid, device::cm::PortSpace{request.ps}, qp_kind(request));
        });
    }
    case RDMA_USER_CM_CMD_DESTROY_ID: {
        const auto request = command.body<rdma_ucm_destroy_id>();
        return command.respond(request.response, [&] { return call.destroy_id(request.id); });
    }
    case RDMA_USER_CM_CMD_MIGRATE_ID: {
        const auto request = command.body<rdma_ucm_migrate_id>();
        return command.respond(request.response, [&] {
            return call.migrate_id(request.id, static_cast<int>(request.fd));
        });
    }
    case RDMA_USER_CM_CMD_SET_OPTION: return set_option(call, command.body<rdma_ucm_set_option>());
    case RDMA_USER_CM_CMD_BIND_IP: return bind_id(call, command.body<rdma_ucm_bind_ip>());
    case RDMA_USER_CM_CMD_LISTEN: {
        const auto request = command.body<rdma_ucm_listen>();
        return call.listen(request.id, request.backlog);
    }
    case RDMA_USER_CM_CMD_RESOLVE_IP:
        return resolve_address(call, command.body<rdma_ucm_resolve_ip>());
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE: {
        const auto request = command.body<rdma_ucm_resolve_route>();
        if (request.timeout_ms == 0) throw os::Error(EINVAL, "timeout_ms must not be 0");
        return call.resolve_route(request.id);
    }
    case RDMA_USER_CM_CMD_QUERY_ROUTE: {
        const auto request = command.body<rdma_ucm_query>();
        return command.respond(
            request.response, [&] { return route_response(call.id(request.id)); },
            offsetof(rdma_ucm_query_route_resp, ibdev_index));
    }
    case RDMA_USER_CM_CMD_INIT_QP_ATTR: {
        const auto request = command.body<rdma_ucm_init_qp_attr>();
        return command.respond(request.response, [&] {
            return qp_response(call.qp_attributes(request.id, request.qp_state));
        });
    }
    case RDMA_USER_CM_CMD_CONNECT: {
        const auto request = command.body<rdma_ucm_connect>(offsetof(rdma_ucm_connect, ece));
        return call.connect(request.id, conn_param_of(request.conn_param));
    }
    case RDMA_USER_CM_CMD_ACCEPT: {
        const auto request = accept_body(command);
        if (request.conn_param.valid == 0) return call.confirm(request.id);
        return call.accept(request.id, request.uid, conn_param_of(request.conn_param));
    }
    case RDMA_USER_CM_CMD_REJECT: return reject(call, command.body<rdma_ucm_reject>());
    case RDMA_USER_CM_CMD_NOTIFY: {
        const auto request = command.body<rdma_ucm_notify>();
        if (request.event != IBV_EVENT_COMM_EST) throw os::Error(EINVAL, "notify only COMM_EST");
        return call.notify_established(request.id);
    }
    case RDMA_USER_CM_CMD_DISCONNECT:
        return call.disconnect(command.body<rdma_ucm_disconnect>().id);
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST: {
        const auto request = command.body<rdma_ucm_join_ip_mcast>();
        return command.respond(request.response, [&] {
            return call.join_group(request.id, request.uid, required_address(request.addr).ip);
        });
    }
    case RDMA_USER_CM_CMD_LEAVE_MCAST: {
        const auto request = command.body<rdma_ucm_destroy_id>();
        return command.respond(request.response, [&] { return call.leave_group(request.id); });
    }
    case write_cm_event_command: {
        const auto request = command.body<WriteCmEvent>();
        return call.write_event(request.id, {.type = fabric::cm::EventType{request.event},
                                             .status = static_cast<std::int32_t>(request.status),
                                             .argument = request.argument});
    }
    // The library probes for AF_IB with a BIND, and keeps to the commands above if that fails.
    case RDMA_USER_CM_CMD_BIND:
        throw os::Error(EINVAL, command.name(), " is not supported, since AF_IB is not; librdmacm ",
                        "tries it as it starts, and then does without");
    default: throw os::Error(EINVAL, command.name(), " is not supported");
    }
}

/// The call of librdmacm that a command carries out, or nothing if the program does not ask for it.
std::string_view call_behind(const Command& command) {
    switch (command.number()) {
    case RDMA_USER_CM_CMD_CREATE_ID: return "rdma_create_id";
    case RDMA_USER_CM_CMD_DESTROY_ID: return "rdma_destroy_id";
    case RDMA_USER_CM_CMD_MIGRATE_ID: return "rdma_migrate_id";
    case RDMA_USER_CM_CMD_SET_OPTION: return "rdma_set_option";
    case RDMA_USER_CM_CMD_BIND_IP: return "rdma_bind_addr";
    case RDMA_USER_CM_CMD_LISTEN: return "rdma_listen";
    case RDMA_USER_CM_CMD_RESOLVE_IP: return "rdma_resolve_addr";
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE: return "rdma_resolve_route";
    case RDMA_USER_CM_CMD_INIT_QP_ATTR: return "rdma_init_qp_attr";
    case RDMA_USER_CM_CMD_CONNECT: return "rdma_connect";
    case RDMA_USER_CM_CMD_ACCEPT:
        return accept_body(command).conn_param.valid != 0 ? "rdma_accept" : "rdma_establish";
    case RDMA_USER_CM_CMD_REJECT: return "rdma_reject";
    case RDMA_USER_CM_CMD_NOTIFY: return "rdma_notify";
    case RDMA_USER_CM_CMD_DISCONNECT: return "rdma_disconnect";
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST: return "rdma_join_multicast";
    case RDMA_USER_CM_CMD_LEAVE_MCAST: return "rdma_leave_multicast";
    case RDMA_USER_CM_CMD_GET_EVENT: return "rdma_get_cm_event";
    case write_cm_event_command: return "rdma_write_cm_event";
    default: return {};
    }
}

/// Applies the faults to the command's call. Returns the errno with which it fails, or 0.
int apply_faults(device::cm::Manager& manager, int channel, ino_t pipe, const Command& command) {
    const std::string_view name = call_behind(command);
    if (name.empty()) return 0;
    const int error = at_c_boundary("softhca", name, [&] { check_call(name, pipe); });
    // Linux rejects a request that it fails to accept.
    if (error != 0 && name == "rdma_accept") {
        Call(manager, channel, pipe)
            .reject(accept_body(command).id, transport::cm::RejectReason::consumer, {});
    }
    return error;
}

/// Answers GET_EVENT if there is an event. Otherwise returns the channel to sleep on.
std::shared_ptr<device::cm::Channel> get_event(Call& call, const Command& command, bool may_sleep) {
    std::shared_ptr<device::cm::Channel> empty;
    const auto next_event = [&] {
        if (const auto event = call.take_event()) return event_response(*event);
        empty = call.empty_channel(may_sleep);
        return rdma_ucm_event_resp{};
    };
    command.respond(command.body<rdma_ucm_get_event>().response, next_event,
                    offsetof(rdma_ucm_event_resp, reserved));
    return empty;
}

bool is_blocking(int channel) {
    return (os::check(fcntl(channel, F_GETFL), "the event channel is closed") & O_NONBLOCK) == 0;
}

/// Runs `action`, and returns its errno or 0. Programs try ports, addresses and options to see what
/// works, and disconnect just in case. So only --verbose explains an error, unless the daemon or a
/// resource limit caused it.
template <typename Action>
int run_for_errno(Action action) {
    return at_c_boundary("softhca", "rdma_cm", [&] {
        try {
            action();
            return 0;
        } catch (const os::Error& error) {
            const bool should_warn =
                error.code() == ETIMEDOUT || error.code() == EPROTO || error.code() == EMFILE;
            (should_warn ? os::warn : os::note)(os::text("softhca: rdma_cm: ", error.what()));
            return error.code();
        }
    });
}

}  // namespace

/// A GET_EVENT that has found its channel empty.
struct Wait {
    device::cm::Manager& manager;
    int descriptor;
    const void* data;
    std::size_t size;
    std::shared_ptr<device::cm::Channel> channel;
};

CommandResult execute(device::cm::Manager& manager, int channel, ino_t pipe, const void* data,
                      std::size_t size) noexcept {
    std::unique_ptr<Wait> wait;
    bool would_block = false;
    int injected = 0;
    const int error = run_for_errno([&] {
        const Command command(data, size);
        injected = apply_faults(manager, channel, pipe, command);
        if (injected != 0) return;
        const bool wants_event = command.number() == RDMA_USER_CM_CMD_GET_EVENT;
        // Another thread may close the channel while this one waits for the manager's lock.
        const bool may_sleep = wants_event && is_blocking(channel);
        Call call(manager, channel, pipe);
        if (!wants_event) return run(call, command);
        auto empty = get_event(call, command, may_sleep);
        if (empty && may_sleep)
            wait = std::make_unique<Wait>(Wait{manager, channel, data, size, empty});
        would_block = empty && !may_sleep;
    });
    if (injected != 0) return {.error = injected};
    // If another thread has closed the channel meanwhile, the manager no longer knows it.
    if (error == EINVAL && fcntl(channel, F_GETFD) < 0) return {.error = EBADF};
    return {.error = would_block ? EAGAIN : error, .wait = wait.release()};
}

bool sleep_on(Wait* wait) {
    return wait->channel->sleep();
}

// As in the kernel, the wait goes on if another thread closes the channel. rping relies on it.
bool deliver_event(Wait* wait) noexcept {
    bool has_event = false;
    run_for_errno([&] {
        Call call(wait->manager, wait->descriptor, device::cm::pipe_of(wait->descriptor));
        const Command command(wait->data, wait->size);
        has_event = call.is_on(*wait->channel) && !get_event(call, command, true);
    });
    return has_event;
}

void end_wait(void* wait) noexcept {
    const os::SignalDeferral deferral;
    const os::NoCancellation no_cancellation;
    delete static_cast<Wait*>(wait);
}

}  // namespace softhca::provider::cm
