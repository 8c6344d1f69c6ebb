#include <gtest/gtest.h>

#include <cstdlib>
#include <exception>
#include <string>

#include "tests/transport/model/trial.hpp"

namespace softhca::transport {
namespace {

std::uint64_t number_from(const char* variable, std::uint64_t otherwise) {
    const char* value = std::getenv(variable);
    return value == nullptr ? otherwise : std::stoull(value);
}

// SOFTHCA_TEST_SEEDS says how many seeds to run, and SOFTHCA_TEST_FIRST_SEED from which.
TEST(RcProperty, EachRequestTakesEffectOnceAndInOrderOrFailsWithTheRightStatus) {
    const std::uint64_t first = number_from("SOFTHCA_TEST_FIRST_SEED", 1);
    const std::uint64_t count = number_from("SOFTHCA_TEST_SEEDS", 3000);
    std::uint64_t ran_to_end = 0;
    std::uint64_t recovered = 0;
    for (std::uint64_t seed = first; seed < first + count; ++seed) {
        try {
            const TrialOutcome outcome = run_trial(seed);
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
