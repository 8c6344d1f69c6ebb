#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>

#include "fabric/config/freedoms.hpp"
#include "fabric/config/test_log.hpp"
#include "transport/time.hpp"

namespace softhca::fabric {

class Chaos;

/// How a freedom is used on one occasion.
enum class Use { none, random, worst };

/// The random choices of one object, such as a work queue. Any thread may make them.
///
/// Many tests do a risky thing only once, so on its first occasions each freedom is always used,
/// and in the worst way. After that, chance decides.
///
/// Each freedom draws from a sequence of its own. So switching one freedom off leaves the choices
/// of the others as they were, which helps to narrow a failure down.
class ChaosChoices {
public:
    /// `identity` tells the object from others, and is the same in every run.
    ChaosChoices(Chaos& chaos, std::uint64_t identity, unsigned worst_occasions)
        : chaos_(chaos), identity_(identity), worst_occasions_(worst_occasions) {}

    Chaos& chaos() const { return chaos_; }

    /// Decides how to use the freedom on this occasion.
    Use use(Freedom freedom, double chance = 1);
    bool takes(Freedom freedom, double chance = 1) { return use(freedom, chance) != Use::none; }
    /// A number from `least` to `most`.
    std::uint32_t number(Freedom freedom, std::uint32_t least, std::uint32_t most);
    /// Every order of magnitude between the bounds is equally likely.
    transport::Duration time(Freedom freedom, transport::Duration least, transport::Duration most);

private:
    struct Counts {
        std::atomic<std::uint64_t> occasions;
        std::atomic<std::uint64_t> draws;
    };

    /// Uniform in [0, 1).
    double draw(Freedom freedom);

    Chaos& chaos_;
    const std::uint64_t identity_;
    const unsigned worst_occasions_;
    std::array<Counts, freedom_table.size()> counts_{};
};

/// --chaos in one process: the freedoms that its adapter may use, and those that it has used.
class Chaos {
public:
    Chaos(Freedoms allowed, std::uint64_t seed, std::shared_ptr<const TestLog> test_log)
        : allowed_(allowed), seed_(seed), test_log_(std::move(test_log)) {}

    bool is_on() const { return allowed_.any(); }
    bool allows(Freedom freedom) const { return allowed_.has(freedom); }
    std::uint64_t seed() const { return seed_; }
    bool is_part_of_test() const { return test_log_ != nullptr; }

    /// For the choices that belong to no QP.
    ChaosChoices& choices() { return choices_; }
    /// Only the first work queues of a process start with the worst cases, since those take time.
    ChaosChoices choices_for_new_work_queue();

    /// Counts a request, and returns whether it stalls. Stalls start out frequent and grow rare, so
    /// that a short test has one and a long test still ends.
    bool stalls_next_request();
    /// A QP is to be overtaken until `end`. Returns false if another is being overtaken now, since
    /// the two would then only keep their order.
    bool begin_overtaking(transport::Time now, transport::Time end);

    void note_use(Freedom freedom) noexcept;
    Freedoms used() const { return Freedoms(used_); }

private:
    const Freedoms allowed_;
    const std::uint64_t seed_;
    const std::shared_ptr<const TestLog> test_log_;
    std::atomic<std::uint64_t> used_ = 0;
    ChaosChoices choices_{*this, 0, 16};
    std::atomic<std::uint64_t> work_queues_ = 0;
    std::atomic<std::uint64_t> requests_ = 0;
    std::atomic<transport::Time> overtaking_end_ = transport::at_once;
};

/// An entry of the TestLog.
struct UsedFreedom {
    std::uint64_t seed = 0;
    Freedom freedom{};

    std::string encode() const;
    static UsedFreedom decode(const std::string& entry);
};

/// Tells the user of a failed run which freedoms it used, and how to find the one that matters.
/// `used` is not empty.
std::string explain_chaos(Freedoms used, std::uint64_t seed);

}  // namespace softhca::fabric
