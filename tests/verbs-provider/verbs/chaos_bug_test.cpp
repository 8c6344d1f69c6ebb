// A program with a bug for each freedom of --chaos, and its correct twin. The freedoms of
// connecting have theirs among the tests of rdma_cm.
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests::chaos_programs {

using namespace std::chrono_literals;

constexpr std::size_t size = 2048;

/// Two connections, and buffers for them. The program's own polls drive the adapter.
struct Scene {
    Request write(const Buffer& to, std::size_t offset = 0, std::size_t length = size) const {
        return {IBV_WR_RDMA_WRITE, {out.part(offset, length)}, to.remote(offset)};
    }
    Request read() const { return {IBV_WR_RDMA_READ, {in.all()}, remote.remote()}; }

    /// Gives all bytes of `out` a value that they did not have in the last round.
    std::uint8_t next_value() {
        std::ranges::fill(out.bytes, ++value);
        return value;
    }

    Device device;
    Handle<ibv_comp_channel> channel = own(ibv_create_comp_channel(device.context.get()));
    Buffer out{device, size};
    Buffer in{device, size};
    Buffer remote{device, size};
    Buffer relaxed{device, size, full_access | IBV_ACCESS_RELAXED_ORDERING};
    Pair pair{device, {.channel = channel.get()}, {}};
    Pair other{device};
    const Qp& a = pair.a;
    const Qp& b = pair.b;
    std::uint8_t value = 0;
};

/// Reads a byte that the adapter may be writing.
std::uint8_t peek(const Buffer& buffer, std::size_t offset) {
    return __atomic_load_n(&buffer.bytes[offset], __ATOMIC_ACQUIRE);
}

/// Calls `step` again and again, until the QP has had this many completions.
void until_complete(
    const Qp& qp, std::size_t count, const std::function<void()>& step = [] {}) {
    const auto deadline = std::chrono::steady_clock::now() + default_limit;
    for (std::size_t done = 0; done < count; step()) {
        for (const ibv_wc& completion : completions_in(qp.cq))
            done += completion.status == IBV_WC_SUCCESS ? 1 : 0;
        if (std::chrono::steady_clock::now() > deadline) must(ETIMEDOUT, "a completion");
    }
}

/// Whether the first byte had its value whenever the last one had, until `count` completions.
bool flag_follows_data(const Qp& qp, std::size_t count, const Buffer& buffer, std::uint8_t value) {
    bool has_followed = true;
    until_complete(qp, count, [&] {
        if (peek(buffer, size - 1) == value && peek(buffer, 0) != value) has_followed = false;
    });
    return has_followed;
}

// Each of these runs one round, and returns whether its result is right.

bool reuse_send_buffer(Scene& scene, bool bug) {
    const std::uint8_t value = scene.next_value();
    scene.a.post(scene.write(scene.remote));
    if (bug) scene.next_value();
    until_complete(scene.a, 1);
    return scene.remote.bytes[0] == value;
}

bool poll_last_byte(Scene& scene, bool bug) {
    const std::uint8_t value = scene.next_value();
    if (!bug) scene.a.post(scene.write(scene.remote, 0, size - 1));
    scene.a.post(bug ? scene.write(scene.remote) : scene.write(scene.remote, size - 1, 1));
    return flag_follows_data(scene.a, bug ? 1 : 2, scene.remote, value);
}

/// The owner of a record changes it in place. A reader that finds the same version in its first and
/// last bytes takes the rest on trust. In the twin, the owner writes each version somewhere else.
bool trust_two_versions(Scene& scene, bool bug) {
    std::ranges::fill(scene.remote.bytes, ++scene.value);
    scene.a.post(scene.read());
    until_complete(scene.a, 1, [&] {
        std::ranges::fill((bug ? scene.remote : scene.out).bytes, ++scene.value);
    });
    const Data& record = scene.in.bytes;
    return record.front() != record.back() ? bug : record == Data(size, record.front());
}

bool write_flag_in_relaxed_region(Scene& scene, bool bug) {
    const std::uint8_t value = scene.next_value();
    scene.a.post(scene.write(scene.relaxed, 0, size - 1));
    if (!bug) until_complete(scene.a, 1);
    scene.a.post(scene.write(scene.relaxed, size - 1, 1));
    return flag_follows_data(scene.a, bug ? 2 : 1, scene.relaxed, value);
}

bool overwrite_after_read(Scene& scene, bool bug) {
    const std::uint8_t value = scene.next_value();
    Request write = scene.write(scene.remote);
    if (!bug) write.flags |= IBV_SEND_FENCE;
    scene.a.post(scene.read());
    scene.a.post(write);
    until_complete(scene.a, 2);
    return scene.in.bytes.back() != value;
}

/// The twin makes its own additions through a QP too.
bool add_with_processor(Scene& scene, bool bug) {
    const std::atomic_ref counter(scene.remote.word());
    const Request add{IBV_WR_ATOMIC_FETCH_AND_ADD,
                      {scene.in.part(0, 8)},
                      scene.remote.remote(),
                      0,
                      IBV_SEND_SIGNALED,
                      0,
                      1};
    Request own_add = add;
    own_add.local = {scene.in.part(8, 8)};
    std::uint64_t sum = counter + 1;
    scene.a.post(add);
    until_complete(scene.a, 1, [&] {
        bug ? static_cast<void>(++counter) : static_cast<void>(scene.other.a.perform(own_add));
        ++sum;
    });
    return counter == sum;
}

bool count_on_zeros_behind_string(Scene& scene, bool bug) {
    std::ranges::fill(scene.in.bytes, 0);
    std::memcpy(scene.out.bytes.data(), "hello", 5);
    scene.b.receive({scene.in.part(0, size - 1)});
    scene.a.perform({.local = {scene.out.part(0, 5)}});
    const ibv_wc received = scene.b.next();
    const auto* text = reinterpret_cast<const char*>(scene.in.bytes.data());
    return (bug ? std::string(text) : std::string(text, received.byte_len)) == "hello";
}

bool write_flag_through_other_qp(Scene& scene, bool bug) {
    const std::uint8_t value = scene.next_value();
    scene.other.a.post(scene.write(scene.remote, 0, 1));
    if (!bug) until_complete(scene.other.a, 1);
    scene.a.post(scene.write(scene.remote, size - 1, 1));
    const bool has_followed = flag_follows_data(scene.a, 1, scene.remote, value);
    if (bug) until_complete(scene.other.a, 1);
    return has_followed;
}

/// Takes a request for lost if it is slow, and repeats it.
bool repeat_slow_request(Scene& scene, bool bug) {
    const Request add{IBV_WR_ATOMIC_FETCH_AND_ADD,
                      {scene.in.part(0, 8)},
                      scene.remote.remote(),
                      0,
                      IBV_SEND_SIGNALED,
                      0,
                      1};
    const std::uint64_t before = scene.remote.word();
    const auto start = std::chrono::steady_clock::now();
    scene.a.perform(add);
    if (bug && std::chrono::steady_clock::now() - start > 60ms) scene.a.perform(add);
    return scene.remote.word() == before + 1;
}

bool expect_send_before_reply(Scene& scene, bool bug) {
    scene.a.receive({}, 2);
    scene.b.receive();
    scene.a.post({.id = 1});
    scene.b.next();
    scene.b.perform({});
    std::array completions{scene.a.next(), scene.a.next()};
    if (!bug) std::ranges::sort(completions, {}, &ibv_wc::wr_id);
    return completions[0].opcode == IBV_WC_SEND && completions[1].opcode == IBV_WC_RECV;
}

bool trust_opcode_of_failure(Scene& scene, bool bug) {
    const Pair pair(scene.device);
    pair.a.receive({}, 7);
    pair.a.enter(IBV_QPS_ERR);
    const ibv_wc failure = pair.a.next();
    const bool is_receive = IBV_WC_RECV == *reinterpret_cast<const unsigned*>(&failure.opcode);
    return failure.status == IBV_WC_WR_FLUSH_ERR && failure.qp_num == pair.a.qp->qp_num &&
           (bug ? is_receive : failure.wr_id == 7);
}

/// Reads the events of earlier rounds, and uses up an arming that is left from them.
void clear_events(Scene& scene) {
    scene.a.perform(scene.write(scene.remote));
    while (is_readable(scene.channel->fd)) next_cq_event(scene.channel.get());
}

/// Returns once the requests that were posted have their completions in the CQ.
void await_arrival(const Scene& scene) {
    ibv_qp_attr drain{.qp_state = IBV_QPS_SQD};
    ibv_qp_attr resume{.qp_state = IBV_QPS_RTS};
    eventually([&] { return scene.b.query().rq_psn == scene.a.query().sq_psn; });
    must(ibv_modify_qp(scene.a.qp.get(), &drain, IBV_QP_STATE), "ibv_modify_qp");
    eventually([&] { return scene.a.query().sq_draining == 0; });
    must(ibv_modify_qp(scene.a.qp.get(), &resume, IBV_QP_STATE), "ibv_modify_qp");
}

bool sleep_without_polling_again(Scene& scene, bool bug) {
    clear_events(scene);
    scene.a.post(scene.write(scene.remote));
    await_arrival(scene);  // between the program's last poll and its arming
    must(ibv_req_notify_cq(scene.a.cq, 0), "ibv_req_notify_cq");
    if (!bug && !completions_in(scene.a.cq).empty()) return true;
    const bool would_wake = is_readable(scene.channel->fd, bug ? 0ms : default_limit);
    until_complete(scene.a, 1);
    return would_wake;
}

bool expect_completion_for_each_event(Scene& scene, bool bug) {
    clear_events(scene);
    must(ibv_req_notify_cq(scene.a.cq, 0), "ibv_req_notify_cq");
    const bool has_event = is_readable(scene.channel->fd);
    const std::size_t completions = bug ? (has_event ? 1 : 0) : completions_in(scene.a.cq).size();
    return completions == 0;  // since nothing was posted
}

bool take_short_poll_for_empty(Scene& scene, bool bug) {
    const Pair pair(scene.device);
    for (int i = 0; i < 4; ++i) pair.a.receive();
    pair.a.enter(IBV_QPS_ERR);
    std::array<ibv_wc, 16> batch{};
    int total = 0;
    for (int count = 16; bug ? count == 16 : count > 0; total += count)
        count = ibv_poll_cq(pair.a.cq, 16, batch.data());
    return total == 4;
}

struct Program {
    const char* freedom;
    bool (*round)(Scene&, bool bug);
};

constexpr std::array programs{
    Program{"late_fetch", reuse_send_buffer},
    Program{"unordered_placement", poll_last_byte},
    Program{"unordered_reads", trust_two_versions},
    Program{"relaxed_ordering", write_flag_in_relaxed_region},
    Program{"read_passing", overwrite_after_read},
    Program{"hca_atomics", add_with_processor},
    Program{"receive_junk", count_on_zeros_behind_string},
    Program{"overtaking", write_flag_through_other_qp},
    Program{"stalls", repeat_slow_request},
    Program{"late_completions", expect_send_before_reply},
    Program{"poison", trust_opcode_of_failure},
    Program{"arming_race", sleep_without_polling_again},
    Program{"spurious_events", expect_completion_for_each_event},
    Program{"short_polls", take_short_poll_for_empty},
};

class ChaosBug : public ::testing::TestWithParam<Program> {};

TEST_P(ChaosBug, IsExposedByItsFreedomAlone) {
    setenv("TSAN_OPTIONS", "report_bugs=0", 1);  // several of the bugs are races with the adapter
    if (rerun_with({std::string("--chaos=") + GetParam().freedom, "--seed", "1"})) return;
    Scene scene;
    const auto deadline = std::chrono::steady_clock::now() + default_limit / 2;
    while (GetParam().round(scene, true)) ASSERT_LT(std::chrono::steady_clock::now(), deadline);
}

TEST_P(ChaosBug, HasATwinThatIsRightUnderAllFreedoms) {
    const bool needs_stalls = GetParam().round == repeat_slow_request;
    if (rerun_with({needs_stalls ? "--chaos" : "--chaos=no-stalls", "--seed", "1"})) return;
    Scene scene;
    for (int round = 0; round < 64; ++round) ASSERT_TRUE(GetParam().round(scene, false)) << round;
}

INSTANTIATE_TEST_SUITE_P(Each, ChaosBug, ::testing::ValuesIn(programs),
                         [](const auto& test) { return test.param.freedom; });

}  // namespace softhca::tests::chaos_programs
