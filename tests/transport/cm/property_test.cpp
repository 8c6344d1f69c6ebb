#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <random>

#include "tests/transport/cm/two_agents.hpp"

namespace softhca::transport::cm {
namespace {

using namespace std::chrono_literals;

/// What a user knows of its end, from its own calls and its events alone.
enum class Phase { unborn, asking, deciding, accepted, up, leaving, waiting, over, destroyed };

struct End {
    Side* side = nullptr;
    CommunicationId id = 0;
    Phase phase = Phase::unborn;
    bool took_back_reply = false;
    bool was_up = false;
    bool saw_disconnect = false;
};

/// Its index is the QP number of the active end, and the seed of all its private data.
struct Attempt {
    End active;
    End passive;
};

template <std::size_t size>
PrivateData<size> data_of(std::uint32_t index) {
    PrivateData<size> data;
    std::iota(data.begin(), data.end(), static_cast<std::uint8_t>(index + 1));
    return data;
}

/// Users who do as they please, on a bad wire.
class Chaos : TwoAgents {
public:
    explicit Chaos(unsigned seed) : random_(seed), fault_percent_(seed % 21) {
        for (Side* side : {&client, &server}) {
            side->on_event = [this, side](const Event& event) { see(*side, event); };
        }
        carry = [this](const Datagram&) {
            Delays delays;
            if (!chance(fault_percent_))
                delays.push_back(chance(fault_percent_) ? up_to(8s) : latency);
            if (chance(fault_percent_)) delays.push_back(up_to(8s));
            return delays;
        };
    }

    void run() {
        for (std::uint32_t i = 0; i < attempts_.size(); ++i)
            after(up_to(5s), [this, i] { begin(i); });
        run_until_idle();
        for (Attempt& attempt : attempts_) {
            // Nothing acknowledges a REJ. If a server rejects after its REP, and both that and the
            // RTU are lost, the client learns of it only when it uses the connection or ends it.
            if (attempt.passive.took_back_reply) leave(attempt.active);
            EXPECT_EQ(attempt.active.phase == Phase::up, attempt.passive.phase == Phase::up);
            leave(chance(50) ? attempt.active : attempt.passive);
        }
        run_until_idle();
        for (const Attempt& attempt : attempts_) {
            expect_agreement(attempt.active, attempt.passive);
            expect_agreement(attempt.passive, attempt.active);
        }
        EXPECT_EQ(client.agent.size() + server.agent.size(), 0);
    }

private:
    static constexpr std::uint32_t passive_qps = 0x100;

    bool chance(unsigned percent) { return random_() % 100 < percent; }
    Duration up_to(Duration longest) { return longest / 1000 * static_cast<int>(random_() % 1000); }
    Duration hesitation() { return up_to(chance(80) ? Duration(1ms) : Duration(20s)); }

    static void expect_agreement(const End& end, const End& other) {
        using enum Phase;
        EXPECT_TRUE(end.phase == unborn || end.phase == over || end.phase == destroyed);
        if (end.saw_disconnect && other.phase != destroyed) {
            EXPECT_TRUE(other.was_up && other.saw_disconnect);
        }
    }

    void begin(std::uint32_t index) {
        Side& from = chance(50) ? client : server;
        Req req = request(from, chance(50) ? client : server, index);
        req.private_data = data_of<92>(index);
        own(attempts_[index].active, index, {&from, from.agent.connect(req, now), Phase::asking});
    }

    void own(End& end, std::uint32_t index, const End& fresh) {
        end = fresh;
        owners_[{end.side, end.id}] = {index, &end};
        if (!chance(20)) return;
        after(hesitation(), [this, &end, id = end.id] {
            if (end.id != id || end.phase == Phase::unborn) return;
            end.side->agent.destroy(id, now);
            end.took_back_reply = end.phase == Phase::accepted;
            end.phase = Phase::destroyed;
        });
    }

    void see_request(Side& side, const Event& event) {
        const auto req = std::get<Req>(present(event.message));
        EXPECT_EQ(req.private_data, data_of<92>(req.qp));
        End& end = attempts_.at(req.qp).passive;
        EXPECT_EQ(end.phase, Phase::unborn) << "a second connection";
        if (chance(15)) {
            EXPECT_TRUE(chance(50) ? side.agent.drop_request(event.id)
                                   : side.agent.reject_no_listener(event.id));
            return;
        }
        own(end, req.qp, {&side, event.id, Phase::deciding});
        after(hesitation(), [this, &end, index = req.qp] { decide(end, index); });
    }

    void see(Side& side, const Event& event) {
        using enum Phase;
        if (event.kind == EventKind::request) return see_request(side, event);
        const std::uint32_t index = owners_.at({&side, event.id}).first;
        End& end = *owners_.at({&side, event.id}).second;
        const Phase phase = end.phase;
        const bool is_live = phase == accepted || phase == up || phase == leaving;
        switch (event.kind) {
        case EventKind::reply:
            EXPECT_EQ(phase, asking);
            EXPECT_EQ(std::get<Rep>(present(event.message)).private_data, data_of<196>(index));
            end.phase = deciding;
            return after(hesitation(), [this, &end, index] { decide(end, index); });
        case EventKind::established:
            EXPECT_EQ(phase, accepted);
            EXPECT_TRUE(attempts_[index].active.was_up);
            return come_up(end);
        case EventKind::rejected: {
            EXPECT_TRUE(is_live || phase == asking || phase == deciding);
            const auto rej = std::get<Rej>(present(event.message));
            const Attempt& attempt = attempts_[index];
            const End& other = &end == &attempt.active ? attempt.passive : attempt.active;
            if (rej.reason == RejectReason::consumer && other.phase != destroyed) {
                EXPECT_EQ(rej.private_data, data_of<148>(index));
            }
            end.phase = is_live ? waiting : over;
            return;
        }
        case EventKind::disconnected:
            EXPECT_TRUE(phase == up || phase == leaving);
            end.phase = waiting;
            end.saw_disconnect = true;
            return after(hesitation(), [this, &end] { end.side->agent.disconnect(end.id, now); });
        case EventKind::time_wait_exit:
            EXPECT_EQ(phase, waiting);
            end.phase = over;
            return;
        default: FAIL() << "event " << static_cast<int>(event.kind);
        }
    }

    void decide(End& end, std::uint32_t index) {
        if (end.phase != Phase::deciding) return;
        Agent& agent = end.side->agent;
        End& passive = attempts_[index].passive;
        if (chance(15)) {
            EXPECT_TRUE(agent.reject(end.id, data_of<148>(index), now));
            end.phase = Phase::over;
        } else if (&end == &passive) {
            const Rep rep{.qp = passive_qps + index, .private_data = data_of<196>(index)};
            EXPECT_TRUE(agent.accept(end.id, rep, now));
            end.phase = Phase::accepted;
        } else {
            EXPECT_TRUE(agent.confirm(end.id));
            come_up(end);
            if (chance(20)) passive.side->agent.establish(passive.id);
        }
    }

    void come_up(End& end) {
        end.phase = Phase::up;
        end.was_up = true;
        if (chance(50)) after(hesitation(), [this, &end] { leave(end); });
    }

    void leave(End& end) {
        if (end.phase != Phase::up) return;
        EXPECT_TRUE(end.side->agent.disconnect(end.id, now));
        end.phase = Phase::leaving;
    }

    std::mt19937 random_;
    unsigned fault_percent_;
    std::array<Attempt, 8> attempts_;
    std::map<std::pair<Side*, CommunicationId>, std::pair<std::uint32_t, End*>> owners_;
};

TEST(AnySeed, EventsAreLegalBothEndsAgreeAndNothingIsLeft) {
    for (unsigned seed = 0; seed < 2000; ++seed) {
        Chaos(seed).run();
        ASSERT_FALSE(HasFailure()) << "seed " << seed;
    }
}

}  // namespace
}  // namespace softhca::transport::cm
