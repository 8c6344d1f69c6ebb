#include "device/cm/command_handler.hpp"

#include <algorithm>

#include "os/capability.hpp"

namespace softhca::device::cm {
namespace {

namespace wire = transport::cm;

/// A client whose request does not fit the backlog waits for its turn. That is no different from
/// waiting in the queue, so every listener's queue takes at least this many.
constexpr std::uint32_t least_backlog = 16384;

void require_that(bool condition, const char* complaint) {
    if (!condition) throw os::Error(EINVAL, complaint);
}

void require_room(const Offer& offer, std::size_t room) {
    if (offer.private_size <= room) return;
    throw os::Error(EINVAL, "private_data_len is ", +offer.private_size, ", but at most ", room,
                    " bytes fit");
}

SocketAddress wildcard_like(const IpAddress& address) {
    return {address.is_v4() ? IpAddress::from(std::array<std::uint8_t, 4>{}) : IpAddress{}};
}

void require_right_to(std::uint16_t port) {
    constexpr std::uint16_t first_unprivileged_port = 1024;
    if (port == 0 || port >= first_unprivileged_port) return;
    if (os::has_capability(CAP_NET_BIND_SERVICE)) return;
    throw os::Error(EACCES, "port ", port, " needs CAP_NET_BIND_SERVICE: use one from 1024 up");
}

Binding binding_to(const Identifier& id, const SocketAddress& address) {
    Binding binding = id.binding;
    binding.address = address;
    binding.is_family_only = id.is_family_only.value_or(address.ip.is_v4());
    return binding;
}

void limit_retries(Offer& offer) {
    constexpr std::uint8_t most = 7;
    offer.retry_count = std::min(offer.retry_count, most);
    offer.rnr_retry_count = std::min(offer.rnr_retry_count, most);
}

}  // namespace

Manager::Call::Call(Manager& manager, int reader, ino_t pipe)
    : manager_(manager),
      pipe_(pipe),
      lock_(manager.mutex_),
      reader_(reader),
      channel_(manager.channel_of(pipe_)) {
    manager_.is_daemonising_ = false;
    if (channel_->is_inherited()) manager_.inherit();
}

Identifier& Manager::Call::id_on(const Channel& channel, Handle handle) const {
    Identifier* found = manager_.ids_.find(handle);
    require_that(found != nullptr && found->channel == &channel, "the channel has no such id");
    return *found;
}

Identifier& Manager::Call::id(Handle handle) const {
    Identifier& found = id_on(*channel_, handle);
    if (found.has_lost_device)
        throw os::Error(ENXIO, "the id's device was removed: destroy the id");
    return found;
}

Handle Manager::Call::create_id(std::uint64_t uid, PortSpace space, QpKind qp_kind) {
    Identifier& created = manager_.add_id(*channel_, ++manager_.last_serial_);
    created.uid = uid;
    created.qp_kind = qp_kind;
    created.binding.space = space;
    return created.handle;
}

std::uint32_t Manager::Call::destroy_id(Handle handle) {
    Identifier& doomed = id_on(*channel_, handle);
    for (const Event& event : channel_->extract_of_id(reader_, handle)) {
        if (event.id != handle) manager_.remove_id(id_on(*channel_, event.id));
    }
    const std::uint32_t reported = doomed.events_reported;
    manager_.remove_id(doomed);
    return reported;
}

std::uint32_t Manager::Call::migrate_id(Handle handle, int old_reader) {
    Identifier& moving = id_on(*manager_.channel_of(pipe_of(old_reader)), handle);
    const auto adopt = [this](Identifier& id) {
        channel_->ids().insert(id.channel->ids().extract(id.handle));
        id.channel = channel_.get();
    };
    for (const Event& event : moving.channel->extract_of_id(old_reader, handle)) {
        adopt(*manager_.ids_.find(event.id));
        channel_->push(event);
    }
    adopt(moving);
    return moving.events_reported;
}

QpAttributes Manager::Call::qp_attributes(Handle handle, std::uint32_t state) const {
    return cm::qp_attributes(id(handle), manager_.adapter_of(id(handle)), state);
}

void Manager::Call::reuse_address(Handle handle, bool reuses) const {
    Identifier& self = id(handle);
    require_that(self.state == State::idle || (reuses && self.state != State::listening),
                 "set REUSEADDR before binding");
    self.binding.reuses_address = reuses;
}

void Manager::Call::restrict_family(Handle handle, bool is_family_only) const {
    require_that(id(handle).state <= State::bound, "set AFONLY before listening or resolving");
    id(handle).is_family_only = is_family_only;
}

// The manager's thread applies the answer, since the daemon's next message may build on it.
void Manager::Call::claim(Identifier& id, Claim request) {
    require_that(!id.claim, "another thread is using the id");
    if (!id.has_address()) require_right_to(request.binding.address.port);
    // Closing a channel frees its ports at once, even if the thread has not noticed yet.
    if (request.binding.address.port != 0) manager_.drop_closed_channels();
    const Serial serial = request.id = id.serial;
    manager_.reach_daemon();
    require_that(manager_.find_id(serial) != nullptr && !id.claim,
                 "another thread is using the id");
    id.claim = request;
    id.is_known_to_daemon = true;
    manager_.tell_daemon(request);

    Identifier* waiting = nullptr;
    manager_.granted_->wait_for(lock_, daemon_patience, [&] {
        waiting = manager_.find_id(serial);
        return waiting == nullptr || !waiting->claim;
    });
    require_that(waiting != nullptr, "another thread has destroyed the id");
    if (std::exchange(waiting->claim, std::nullopt)) {
        throw os::Error(ETIMEDOUT, "the daemon of ", manager_.settings_.folder,
                        " does not answer: resume or kill it");
    }
    const auto& [ip, port] = request.binding.address;
    switch (waiting->refusal) {
    case 0: return;
    case EADDRINUSE: throw os::Error(EADDRINUSE, "port ", port, " of ", ip, " is taken");
    case EADDRNOTAVAIL:
        throw os::Error(EADDRNOTAVAIL, "port ", port, " of ", ip, " is taken",
                        ip.is_unspecified() ? "" : " by a wildcard, or no adapter has the address");
    default: throw os::Error(waiting->refusal, "no adapter of this program can use ", ip);
    }
}

void Manager::Call::bind(Handle handle, const SocketAddress& address) {
    Identifier& self = id(handle);
    require_that(self.state == State::idle, "the id is bound already");
    claim(self, {.binding = binding_to(self, address)});
}

void Manager::Call::listen(Handle handle, std::uint32_t backlog) {
    Identifier& self = id(handle);
    require_that(self.state <= State::bound, "the id listens, or has a peer already");
    const SocketAddress any_v4{IpAddress::from(std::array<std::uint8_t, 4>{})};
    Binding binding = binding_to(self, self.has_address() ? self.binding.address : any_v4);
    binding.is_listening = 1;
    self.backlog = std::max(backlog, least_backlog);
    claim(self, {.binding = binding});
}

void Manager::Call::resolve_address(Handle handle, const std::optional<SocketAddress>& source,
                                    const SocketAddress& destination) {
    Identifier& self = id(handle);
    require_that(self.state <= State::bound, "the id listens, or has a peer already");
    const SocketAddress from =
        self.has_address() ? self.binding.address : source.value_or(wildcard_like(destination.ip));
    require_that(from.ip.is_v4() == destination.ip.is_v4(),
                 "the source and the destination are of different families");
    claim(self, {.binding = binding_to(self, from), .destination = destination, .resolves = 1});
}

void Manager::Call::resolve_route(Handle handle) {
    Identifier& self = id(handle);
    require_that(self.state == State::address_resolved, "resolve the address first, and once");
    self.state = State::route_resolved;
    self.route.traffic_class = self.traffic_class.value_or(0);
    manager_.post(self, {.type = EventType::route_resolved});
}

Handle Manager::Call::join_group(Handle handle, std::uint64_t uid, const IpAddress& group) {
    Identifier& self = id(handle);
    require_that(self.is_datagram(), "only an id of the UDP port space can join a group");
    require_that(!self.has_route(), "join before resolving the route");
    require_that(group.is_multicast(), "that is no multicast address");
    const ibv_ah_attr address = address_of_group(self, manager_.adapter_of(self), group);
    Join& join = manager_.joins_.add();
    join.id = handle;
    self.joins.insert(join.handle);
    manager_.post(self, {.type = EventType::multicast_join,
                         .join = join.handle,
                         .uid = uid,
                         .offer = {.qp = multicast_qp, .qkey = udp_qkey},
                         .address = address});
    return join.handle;
}

std::uint32_t Manager::Call::leave_group(Handle join) {
    const Join* joined = manager_.joins_.find(join);
    require_that(joined != nullptr, "the id has not joined that group");
    id_on(*channel_, joined->id).joins.erase(join);
    channel_->extract_of_join(reader_, join);
    const std::uint32_t reported = joined->events_reported;
    manager_.joins_.remove(join);
    return reported;
}

void Manager::Call::connect(Handle handle, Offer offer) {
    if (id(handle).state == State::route_resolved) manager_.reach_daemon();
    Identifier& self = id(handle);
    require_that(self.state == State::route_resolved, "resolve the route first, and connect once");
    const std::size_t room =
        self.is_datagram() ? sizeof wire::SidrReq::private_data : sizeof wire::Req::private_data;
    require_room(offer, room - wire::IpHeader::size);
    limit_retries(offer);
    offer.qp_kind = self.qp_kind;
    offer.starting_psn = self.starting_psn;
    self.retry_count = offer.retry_count;
    self.route.ack_timeout = self.ack_timeout.value_or(self.route.ack_timeout);
    self.state = State::connecting;
    manager_.tell_daemon(Connect{self.serial, self.binding, self.route, offer});
}

void Manager::Call::step(const Identifier& id, Step::Action action, const Offer& offer) {
    manager_.tell_daemon(Step{.id = id.serial, .action = action, .offer = offer});
}

// If the peer has given up meanwhile, this succeeds, and the event that was held back says so.
void Manager::Call::accept(Handle handle, std::uint64_t uid, Offer offer) {
    Identifier& self = id(handle);
    require_that(self.state == State::requested || !self.held_events.empty(),
                 "the id has no request to accept");
    const std::size_t room =
        self.is_datagram() ? sizeof wire::SidrRep::private_data : sizeof wire::Rep::private_data;
    // Linux rejects a request that it fails to accept.
    if (offer.private_size > room) reject(handle, wire::RejectReason::consumer, {});
    require_room(offer, room);
    self.uid = uid;
    if (self.state != State::requested) return manager_.release_held_events(self);
    limit_retries(offer);
    offer.qp_kind = self.qp_kind;
    offer.starting_psn = self.starting_psn;
    if (self.is_datagram() && offer.qkey == 0) offer.qkey = udp_qkey;
    self.state = self.is_datagram() ? State::closed : State::accepted;
    step(self, Step::Action::accept, offer);
}

void Manager::Call::confirm(Handle handle) {
    Identifier& self = id(handle);
    if (self.state >= State::time_wait) throw os::Error(ECONNRESET, "the peer has given up");
    require_that(self.state == State::replied, "the id has no response to confirm");
    self.state = State::established;
    step(self, Step::Action::confirm);
}

void Manager::Call::reject(Handle handle, wire::RejectReason reason, const Offer& offer) {
    Identifier& self = id(handle);
    require_that(self.peer && self.state != State::established, "the id has nothing to reject");
    require_room(offer, self.is_datagram() ? sizeof wire::SidrRep::private_data
                                           : sizeof wire::Rej::private_data);
    if (self.state >= State::time_wait) return;
    self.state = State::closed;
    manager_.tell_daemon(Step{self.serial, Step::Action::reject, reason, offer});
}

void Manager::Call::notify_established(Handle handle) {
    const Identifier& self = id(handle);
    if (self.state == State::established) throw os::Error(EISCONN, "it is established already");
    require_that(self.state == State::accepted, "the id has not accepted a request");
    step(self, Step::Action::establish);
}

void Manager::Call::disconnect(Handle handle) {
    Identifier& self = id(handle);
    require_that(self.state > State::route_resolved, "the id has no connection");
    if (std::exchange(self.has_disconnected, true)) return;
    if (self.state == State::established) step(self, Step::Action::disconnect);
    manager_.release_held_events(self);
}

void Manager::Call::write_event(Handle handle, const Event& event) {
    require_that(event.type == EventType::user || event.type == EventType::internal,
                 "a program can write only RDMA_CM_EVENT_USER");
    manager_.post(id(handle), event);
}

std::optional<Event> Manager::Call::take_event() {
    const std::optional<Event> event = channel_->pop(reader_);
    if (!event) return event;
    Identifier& owner = id_on(*channel_, event->owner);
    ++owner.events_reported;
    if (event->type == EventType::connect_request) --owner.unread_requests;
    if (event->join) ++manager_.joins_.find(*event->join)->events_reported;
    return event;
}

std::shared_ptr<Channel> Manager::Call::empty_channel(bool will_sleep) {
    if (will_sleep) channel_->prepare_to_sleep();
    return channel_;
}

}  // namespace softhca::device::cm
