// One agent, between a user and peers that all do as the input says.

#include <algorithm>
#include <array>
#include <vector>

#include "tests/fuzz/choices.hpp"
#include "tests/transport/wire/frames.hpp"
#include "transport/cm/agent.hpp"
#include "transport/cm/ip_service.hpp"

namespace softhca::transport::cm {
namespace {

// Peers have so few IDs, QPs and addresses that they often collide.
constexpr std::uint32_t peer_ids = 4;
constexpr std::uint32_t peer_qps = 4;
constexpr std::uint32_t own_qp = 1;

/// The agent's own comes last: it may be its own peer.
const std::array<IpAddress, 3>& addresses() {
    static const std::array all{ip("198.51.100.2"), ip("198.51.100.3"), ip("198.51.100.1")};
    return all;
}

/// What the user and the peer know of one end.
struct End {
    CommunicationId id = 0;
    CommunicationId remote_id = 0;
    IpAddress peer;
    bool is_silent = false;        ///< destroyed, or past its last event
    std::uint32_t kinds_seen = 0;  ///< a bit for each EventKind
};

class AgentTrial {
public:
    explicit AgentTrial(Bytes input) : choose_(input) {}

    void run() {
        for (int steps = 0; steps < 128 && choose_.are_left(); ++steps) {
            step();
            take_datagrams();
            if (!choose_.rarely()) take_events();
        }
        destroy_everything();
        // What is left in an index shows only in how the same request is treated later.
        for (const Datagram& request : requests_) knock(request, true);
    }

private:
    Settings any_settings() {
        return {.first_id = choose_.one_of({1U, 0xfffffffeU}),
                .response_timeout = choose_.one_of<std::uint8_t>({20, 0, 31}),
                .max_retries = choose_.one_of<std::uint8_t>({1, 0, 15})};
    }

    void step() {
        switch (choose_.below(12)) {
        case 0: return arrive(any_request());
        case 1:
        case 2:
        case 3: return arrive(any_answer());
        case 4: return arrive(sent_.empty() ? raw_datagram() : echo());
        case 5: return choose_.rarely() ? arrive(raw_datagram()) : knock(any_request(), false);
        case 6: return begin();
        case 7:
        case 8:
        case 9: return call();
        case 10: return tick(agent_.next_tick() == never ? now_ : agent_.next_tick());
        default: return tick(now_ + Duration(1LL << choose_.below(42)));
        }
    }

    const IpAddress& any_peer() { return addresses()[choose_.below(addresses().size())]; }
    End any_end() { return ends_.empty() ? End{.peer = any_peer()} : choose_.recent(ends_); }

    End* find(CommunicationId id) {
        const auto found = std::ranges::find(ends_, id, &End::id);
        return found == ends_.end() ? nullptr : &*found;
    }

    // The peers

    Datagram from(const IpAddress& peer, const Message& message) const {
        return {.header = {peer, own_address_}, .mad = Mad{1, message}.bytes()};
    }

    Datagram any_request() {
        const IpAddress& peer = any_peer();
        const CommunicationId id = choose_.below(peer_ids);
        if (choose_.rarely()) return from(peer, SidrReq{.request_id = id});
        Req req{.local_id = id,
                .service_id = ServicePort{}.service_id(),
                .qp = choose_.below(peer_qps),
                .local_response_timeout = choose_.below(32),
                .max_retries = choose_.below(3)};
        IpHeader{peer, own_address_}.write(req.private_data.data());
        return from(peer, req);
    }

    Datagram any_answer() {
        const End end = any_end();
        const CommunicationId theirs = end.remote_id;
        switch (choose_.below(8)) {
        case 0: return from(end.peer, Rep{theirs, end.id, 0, 0, choose_.below(peer_qps)});
        case 1: return from(end.peer, Rtu{theirs, end.id});
        case 2: return from(end.peer, Dreq{theirs, end.id, own_qp});
        case 3: return from(end.peer, Drep{theirs, end.id});
        case 4: return from(end.peer, SidrRep{end.id});
        case 5: return from(any_peer(), Rej{theirs, choose_.flag() ? end.id : 0});
        case 6:
            return from(end.peer, Rej{theirs, end.id, Subject::other,
                                      static_cast<RejectReason>(choose_.below(32))});
        default:
            return from(end.peer, Mra{theirs, end.id, static_cast<Subject>(choose_.below(3)),
                                      choose_.below(32)});
        }
    }

    /// Something that the agent has sent comes back to it, from where it went.
    Datagram echo() {
        const Datagram& sent = choose_.recent(sent_);
        return {.header = {sent.header.destination, own_address_}, .mad = sent.mad};
    }

    Datagram raw_datagram() {
        Datagram datagram{.header = {any_peer(), own_address_}};
        std::generate_n(datagram.mad.begin(), choose_.byte() + 1, [&] { return choose_.byte(); });
        return datagram;
    }

    void arrive(Datagram datagram) {
        while (choose_.rarely()) {
            const std::size_t place = choose_.byte();
            datagram.mad[place] ^= choose_.byte();
        }
        const std::size_t size = agent_.size();
        agent_.receive(datagram, now_);
        require(agent_.size() <= size + 1, "a MAD opens one connection at most");
        require(take_datagrams() <= 2,
                "a MAD gets an answer and a stale connection's DREQ at most");
        if (agent_.size() > size) requests_.push_back(datagram);
    }

    /// A request for a port where nobody listens. It comes twice, as after a retry.
    void knock(const Datagram& request, bool must_be_new) {
        take_events();
        const std::size_t size = agent_.size();
        const Time deadline = agent_.next_tick();
        agent_.receive(request, now_);
        const std::optional<Event> event = agent_.take_event();
        require(event || !must_be_new, "a connection that is over leaves no trace");
        if (!event) return;
        agent_.receive(request, now_);
        require(!agent_.take_event(), "a repeated request is reported once");
        require(agent_.reject_no_listener(event->id), "a new request can be refused");
        require(agent_.size() == size && agent_.next_tick() == deadline,
                "a refused request leaves nothing behind");
        if (!must_be_new) requests_.push_back(request);
    }

    // The user

    void begin() {
        End end{.remote_id = choose_.below(peer_ids), .peer = any_peer()};
        switch (choose_.below(4)) {
        case 2: end.id = agent_.resolve(own_address_, end.peer, {}, now_); break;
        case 3:
            end.id = 0x70000000 + choose_.below(4);  // of an earlier agent
            if (!agent_.adopt({.local_id = end.id,
                               .remote_id = end.remote_id,
                               .local_address = own_address_,
                               .remote_address = end.peer,
                               .local_qp = own_qp,
                               .remote_qp = choose_.below(peer_qps),
                               .is_active = choose_.flag()})) {
                return;
            }
            std::erase_if(ends_, [&](const End& old) { return old.id == end.id; });
            break;
        default:
            end.id = agent_.connect(
                {.qp = own_qp, .path = {.local_gid = own_address_, .remote_gid = end.peer}}, now_);
        }
        ends_.push_back(end);
    }

    void call() {
        const CommunicationId id = any_end().id;
        if (choose_.rarely()) return destroy(id);
        const State state = agent_.state(id);
        const Time deadline = agent_.next_tick();
        require(agent_.record(id).has_value() == (state == State::established),
                "just the established have a record");
        if (try_any_call(id)) return;
        require(agent_.state(id) == state && agent_.next_tick() == deadline && !take_datagrams(),
                "a call that returns false changes nothing");
    }

    bool try_any_call(CommunicationId id) {
        static constexpr std::array<std::uint8_t, 256> private_data{};
        switch (choose_.below(8)) {
        case 0: return agent_.accept(id, Rep{.qp = own_qp}, now_);
        case 1: return agent_.confirm(id);
        case 2: return agent_.disconnect(id, now_);
        case 3: return agent_.establish(id);
        case 4: return agent_.accept(id, SidrRep{}, now_);
        case 5: return agent_.reject(id, Bytes(private_data).first(choose_.byte()), now_);
        case 6: return agent_.reject_no_listener(id);
        default: return agent_.drop_request(id);
        }
    }

    void destroy(CommunicationId id) {
        agent_.destroy(id, now_);
        if (End* end = find(id)) end->is_silent = true;
    }

    void tick(Time now) {
        agent_.tick(now_ = std::max(now_, now));
        require(agent_.next_tick() > now_, "a tick does all that is due");
    }

    void destroy_everything() {
        take_events();
        for (const End& end : ends_) destroy(end.id);
        // Each end has at most 15 retries, a time-out, a time-wait and a last word to wait for.
        for (std::size_t ticks = 0; agent_.next_tick() != never; ++ticks) {
            require(ticks < 20 * ends_.size(), "an agent whose peers are silent comes to rest");
            tick(agent_.next_tick());
        }
        take_datagrams();
        take_events();
        require(agent_.size() == 0, "in the end an agent holds nothing");
    }

    // What the agent puts out

    std::size_t take_datagrams() {
        const std::size_t before = sent_.size();
        while (const std::optional<Datagram> datagram = agent_.take_datagram()) {
            const Buffer bytes = wrap(*datagram);
            Frame frame;
            require(parse_frame(bytes, frame) == ParseResult::valid, "all that is sent parses");
            const Datagram carried = mad::unwrap(frame).value_or(Datagram{});
            const std::optional<Mad> mad = Mad::parse(carried.mad);
            require(mad && mad->bytes() == datagram->mad, "all that is sent decodes");
            require(carried.header.source == own_address_,
                    "all that is sent is from the agent's address");
            sent_.push_back(carried);
        }
        return sent_.size() - before;
    }

    void take_events() {
        while (const std::optional<Event> event = agent_.take_event()) {
            if (event->message)
                std::visit([&](auto& body) { learn(*event, body); }, *event->message);
            End* end = find(event->id);
            require(end != nullptr && !end->is_silent, "events are for ends that can have them");
            const std::uint32_t kind = 1U << static_cast<unsigned>(event->kind);
            require((end->kinds_seen & kind) == 0, "an end has each kind of event once at most");
            end->kinds_seen |= kind;
            end->is_silent = event->kind == EventKind::time_wait_exit;
        }
    }

    void learn(const Event& event, const Req& req) {
        ends_.push_back({event.id, req.local_id, event.remote_address});
        if (!ServicePort::from(req.service_id)) return;
        const IpHeader header = IpHeader::parse(req.private_data).value_or(IpHeader{});
        require(header.source.is_v4() == header.destination.is_v4(),
                "a request's addresses are of one family");
    }
    void learn(const Event& event, const SidrReq& req) {
        ends_.push_back({event.id, req.request_id, event.remote_address});
    }
    void learn(const Event& /*event*/, const auto& /*other*/) {}

    Choices choose_;
    IpAddress own_address_ = addresses().back();
    Agent agent_{any_settings()};
    Time now_ = Time{} + std::chrono::hours(1);
    std::vector<End> ends_;
    std::vector<Datagram> sent_;
    std::vector<Datagram> requests_;  ///< that opened a connection
};

}  // namespace

extern "C" int fuzz_cm(const std::uint8_t* data, std::size_t size) {
    AgentTrial({data, size}).run();
    return 0;
}

}  // namespace softhca::transport::cm
