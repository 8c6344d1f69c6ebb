#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <tuple>

#include "tests/transport/model/trial.hpp"

namespace softhca::transport {
namespace {

std::uint64_t number_from(const char* variable, std::uint64_t otherwise) {
    const char* value = std::getenv(variable);
    return value == nullptr ? otherwise : std::stoull(value);
}

/// All that a frame says, but for the address, which differs from run to run.
auto fields_of(const sim::SentFrame& sent) {
    const Packet& packet = sent.packet;
    return std::tuple(sent.time, sent.frame_size, sent.payload_size, packet.destination_qp,
                      packet.opcode, packet.psn, packet.solicited, packet.ack_request,
                      packet.syndrome, packet.msn, packet.remote.length, packet.remote.key,
                      packet.immediate, packet.original);
}

bool have_same_frames(const TrialOutcome& one, const TrialOutcome& other) {
    return std::ranges::equal(one.frames, other.frames, {}, fields_of, fields_of);
}

// Each seed runs with the short path on and off. SOFTHCA_TEST_SEEDS says how many seeds to run, and
// SOFTHCA_TEST_FIRST_SEED from which.
TEST(RcProperty, EachRequestTakesEffectOnceAndInOrderOrFailsWithTheRightStatus) {
    const std::uint64_t first = number_from("SOFTHCA_TEST_FIRST_SEED", 1);
    const std::uint64_t count = number_from("SOFTHCA_TEST_SEEDS", 3000);
    std::uint64_t ran_to_end = 0;
    std::uint64_t recovered = 0;
    for (std::uint64_t seed = first; seed < first + count; ++seed) {
        try {
            const TrialOutcome outcome = run_trial(seed);
            if (!have_same_frames(outcome, run_trial(seed, nullptr, ShortPath::off)))
                throw std::runtime_error("the short path changes the frames that are sent");
            ran_to_end += outcome.ran_to_end ? 1 : 0;
            recovered += outcome.ran_to_end && outcome.met_faults ? 1 : 0;
        } catch (const std::exception& difference) {
            FAIL() << difference.what() << "\nRepeat with SOFTHCA_TEST_FIRST_SEED=" << seed
                   << " SOFTHCA_TEST_SEEDS=1";
        }
    }
    RecordProperty("ran_to_end", std::to_string(ran_to_end));
    RecordProperty("recovered", std::to_string(recovered));
    if (count < 1000) return;  // too few for shares to mean anything
    EXPECT_GT(ran_to_end, count * 2 / 3);
    EXPECT_GT(recovered, count / 2);
}

}  // namespace
}  // namespace softhca::transport
