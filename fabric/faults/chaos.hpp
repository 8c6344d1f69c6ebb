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

/// The random choices of one object, such as a QP. Any thread may make them.
///
/// Each freedom draws from a sequence of its own. So switching one freedom off leaves the choices
/// of the others as they were, which helps to narrow a failure down.
class ChaosChoices {
public:
    /// `identity` tells the object from others, and is the same in every run.
    ChaosChoices(Chaos& chaos, std::uint64_t identity) : chaos_(chaos), identity_(identity) {}

    Chaos& chaos() const { return chaos_; }

    /// Decides whether to use the freedom now.
    bool takes(Freedom freedom, double chance = 1);
    /// A number from `least` to `most`.
    std::uint32_t number(Freedom freedom, std::uint32_t least, std::uint32_t most);
    /// Every order of magnitude between the bounds is equally likely.
    transport::Duration time(Freedom freedom, transport::Duration least, transport::Duration most);

private:
    /// Uniform in [0, 1).
    double draw(Freedom freedom);

    Chaos& chaos_;
    const std::uint64_t identity_;
    std::array<std::atomic<std::uint64_t>, freedom_table.size()> draws_{};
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

    void note_use(Freedom freedom) noexcept;
    Freedoms used() const { return Freedoms(used_); }

private:
    const Freedoms allowed_;
    const std::uint64_t seed_;
    const std::shared_ptr<const TestLog> test_log_;
    std::atomic<std::uint64_t> used_ = 0;
    ChaosChoices choices_{*this, 0};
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
