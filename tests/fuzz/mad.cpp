// Two ports' dispatchers, whose MADs a hostile network loses, repeats, reorders and rewrites.

#include <array>
#include <vector>

#include "tests/fuzz/choices.hpp"
#include "transport/mad/dispatcher.hpp"
#include "transport/mad/echo.hpp"
#include "transport/mad/performance.hpp"

namespace softhca::transport::mad {
namespace {

class DispatcherTrial {
public:
    explicit DispatcherTrial(Bytes input) : choose_(input) {
        for (std::size_t side = 0; side < ports_.size(); ++side) {
            for (AgentId agent = 1; agent <= classes.size(); ++agent) {
                const Class which = classes[agent - 1];
                Registration registration{.oui = echo::oui, .management_class = which};
                registration.rmpp_version = rmpp::data_offset(which) != 0 && has_rmpp_[side];
                require(!ports_[side].add(agent, registration.serve({Method::get, Method::set})),
                        "agents of different classes get along");
            }
        }
    }

    void run() {
        while (choose_.are_left()) {
            switch (choose_.below(6)) {
            case 0: carry_all(); break;
            case 1: ask(); break;
            case 2: meddle(); break;
            case 3: pass(std::chrono::milliseconds(1 << choose_.below(14))); break;
            default: carry_one();
            }
        }
        for (int minute = 0; minute < 20; ++minute) pass(std::chrono::minutes(1));
        for (const Dispatcher& port : ports_)
            require(port.next_tick() == never, "nothing waits for ever");
    }

private:
    static constexpr std::array classes{Class::administration, echo::management_class,
                                        Class::performance};

    struct Flight {
        std::size_t to;
        MadBytes mad;
    };

    /// By its modifier, so that a repeated request gets the same response.
    void maybe_stretch(std::size_t side, std::vector<std::uint8_t>& bytes) const {
        const Header header = Header::of(bytes);
        const std::size_t offset = rmpp::data_offset(header.management_class);
        const std::size_t length = header.modifier >> (header.is_response() ? 16 : 0) & 0x7fff;
        bytes.resize(mad_size);
        std::fill(&bytes[Header::size], &bytes[rmpp::Fields::end], 0);
        if (offset == 0 || length == 0 || !has_rmpp_[side]) return;
        bytes.resize(offset + length - 1);
        rmpp::Fields{}.write_to(bytes);
        for (std::size_t i = offset; i < bytes.size(); ++i) bytes[i] = pattern_at(i, bytes.size());
    }

    static std::uint8_t pattern_at(std::size_t place, std::size_t size) {
        return static_cast<std::uint8_t>((place + size) % 251);
    }

    std::uint32_t any_length() { return choose_.byte() * choose_.one_of({1, 8, 100}); }

    void ask() {
        const std::size_t side = choose_.below(2);
        const AgentId agent = 1 + choose_.below(classes.size());
        Message request{{.agent = agent, .timeout_ms = choose_.byte(), .retries = choose_.below(4)},
                        echo::request(0)};
        const Header header{.management_class = classes[agent - 1],
                            .method = choose_.one_of({Method::get, Method::set, Method::send}),
                            .transaction = ++transactions_,
                            .attribute = choose_.one_of<std::uint16_t>({0x01, 0x10, 0x12, 0x1d}),
                            .modifier = any_length() << 16 | any_length()};
        header.write_to(request.bytes);
        maybe_stretch(side, request.bytes);
        ports_[side].send(std::move(request), now_);
        collect();
    }

    void meddle() {
        if (flights_.empty()) return;
        Flight& flight = choose_.recent(flights_);
        switch (choose_.below(4)) {
        case 0: return std::swap(flight, flights_.front());
        case 1: return flights_.push_back(flight);
        case 2: return flights_.pop_front();
        default:
            is_faithful_ = false;
            flight.mad[choose_.below(choose_.flag() ? mad_size : 40)] = choose_.byte();
        }
    }

    void carry_one() {
        if (flights_.empty()) return;
        const Flight flight = flights_.front();
        flights_.pop_front();
        const Reception reception = ports_[flight.to].receive({}, flight.mad, now_);
        require(reception != Reception::malformed || !is_faithful_, "a port sends valid MADs");
        collect();
    }

    void carry_all() {
        for (int count = 0; count < 200; ++count) carry_one();
    }

    void pass(Duration time) {
        now_ += time;
        for (Dispatcher& port : ports_) port.tick(now_);
        collect();
    }

    void collect() {
        for (std::size_t side = 0; side < ports_.size(); ++side) {
            while (auto message = ports_[side].take_message()) hear(side, std::move(*message));
            while (const auto addressed = ports_[side].take_mad())
                flights_.push_back({1 - side, addressed->mad});
        }
    }

    void hear(std::size_t side, Message message) {
        std::vector<std::uint8_t>& bytes = message.bytes;
        require(bytes.size() >= rmpp::Fields::end, "a message has its headers");
        if (message.envelope.status != 0) return;
        const Header header = Header::of(bytes);
        if (is_faithful_ && bytes.size() != mad_size) {
            for (auto i = rmpp::data_offset(header.management_class); i < bytes.size(); ++i)
                require(bytes[i] == pattern_at(i, bytes.size()), "a long message arrives intact");
        }
        echo::identity_in(bytes);
        if (header.is_response()) return;

        bytes.resize(mad_size);
        const MadBytes response = header.management_class == Class::performance
                                      ? performance::answer(bytes, meters_)
                                      : echo::answer(bytes, {1, {}, "port"});
        require(Header::of(response).transaction == header.transaction, "an answer keeps the ID");
        bytes.assign(response.begin(), response.end());
        maybe_stretch(side, bytes);
        ports_[side].send(std::move(message), now_);
    }

    Choices choose_;
    std::array<bool, 2> has_rmpp_{!choose_.rarely(), !choose_.rarely()};
    std::array<Dispatcher, 2> ports_;
    std::array<performance::PortCounters, 2> meters_{
        {{.totals = {~0ULL, 1}}, {.totals = {2, 1ULL << 40}}}};
    std::deque<Flight> flights_;
    Time now_ = Time{} + std::chrono::hours(1);
    std::uint64_t transactions_ = 0;
    bool is_faithful_ = true;  ///< no byte has been rewritten
};

}  // namespace

extern "C" int fuzz_mad(const std::uint8_t* data, std::size_t size) {
    DispatcherTrial({data, size}).run();
    return 0;
}

}  // namespace softhca::transport::mad
