#include "device/fork.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <string>

#include "device/random.hpp"

namespace softhca::device {
namespace {

std::string fork_steps;

template <char name>
constexpr ForkHandler recording_handler{.prepare =
                                            [] {
                                                fork_steps += {name, '<'};
                                            },
                                        .in_parent =
                                            [] {
                                                fork_steps += {name, 'p'};
                                            },
                                        .in_child =
                                            [] {
                                                fork_steps += {name, 'c'};
                                            }};

/// What `report` returns in a forked child.
std::string ask_child(const std::function<std::string()>& report) {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    const pid_t child = fork();
    if (child == 0) {
        const std::string answer = report();
        _exit(write(ends[1], answer.data(), answer.size()) > 0 ? 0 : 1);
    }
    close(ends[1]);
    std::array<char, 64> answer{};
    EXPECT_GT(read(ends[0], answer.data(), answer.size() - 1), 0);
    close(ends[0]);
    waitpid(child, nullptr, 0);
    return answer.data();
}

TEST(Fork, RunsItsStagesInLockOrderWheneverTheyWereSet) {
    set_fork_handler(ForkStage::mad_files, recording_handler<'2'>);
    set_fork_handler(ForkStage::handles, recording_handler<'3'>);
    set_fork_handler(ForkStage::strict, recording_handler<'1'>);
    fork_steps.clear();
    EXPECT_EQ(ask_child([] { return fork_steps; }), "1<2<3<3c2c1c");
    EXPECT_EQ(fork_steps, "1<2<3<3p2p1p");
}

TEST(Fork, GivesTheChildANewGenerationAndRandomNumbersOfItsOwn) {
    static constexpr ForkHandler nothing;
    set_fork_handler(ForkStage::strict, nothing);
    EXPECT_EQ(ask_child([] { return std::to_string(fork_generation()); }),
              std::to_string(fork_generation() + 1));

    const auto draw = [] {
        return std::to_string(kernel_random()) + std::to_string(kernel_random());
    };
    draw();
    const std::string in_child = ask_child(draw);
    EXPECT_NE(in_child, draw());
}

}  // namespace
}  // namespace softhca::device
