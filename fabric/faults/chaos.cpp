#include "fabric/faults/chaos.hpp"

#include <bit>
#include <cmath>
#include <sstream>
#include <utility>

#include "fabric/faults/rule.hpp"
#include "os/text.hpp"

namespace softhca::fabric {

using transport::Duration;

ChaosChoices Chaos::choices_for_new_work_queue() {
    constexpr std::uint64_t first_work_queues = 32;
    const std::uint64_t identity = ++work_queues_;
    return {*this, identity, identity <= first_work_queues ? 8U : 0U};
}

// One request stalls in each span: the first, the next 7, the next 56, and so on.
bool Chaos::stalls_next_request() {
    if (!allows(Freedom::stalls)) return false;
    constexpr std::uint64_t longest_span = 8 * 8 * 8 * 8 * 8;
    const std::uint64_t request = requests_++;
    std::uint64_t start = request - request % longest_span;
    std::uint64_t end = start + (start == 0 ? 1 : longest_span);
    while (end <= request) start = std::exchange(end, 8 * end);
    if (request != start + mix(seed_, start) % (end - start)) return false;
    note_use(Freedom::stalls);
    return true;
}

bool Chaos::begin_overtaking(transport::Time now, transport::Time end) {
    transport::Time other_end = overtaking_end_;
    return now >= other_end && overtaking_end_.compare_exchange_strong(other_end, end);
}

void Chaos::note_use(Freedom freedom) noexcept try {
    const std::uint64_t bit = Freedoms::bit_of(freedom);
    if ((used_.fetch_or(bit) & bit) == 0 && test_log_)
        test_log_->add(TestLog::Kind::freedom, UsedFreedom{seed_, freedom}.encode());
} catch (const std::bad_alloc&) {
    // The test then lacks this freedom in its list.
}

std::string UsedFreedom::encode() const {
    return os::text(seed, ' ', static_cast<unsigned>(freedom));
}

UsedFreedom UsedFreedom::decode(const std::string& entry) {
    std::uint64_t seed = 0;
    unsigned index = 0;
    std::istringstream(entry) >> seed >> index;
    return {seed, static_cast<Freedom>(index % freedom_table.size())};
}

Use ChaosChoices::use(Freedom freedom, double chance) {
    if (!chaos_.allows(freedom)) return Use::none;
    const bool is_worst = counts_[static_cast<std::size_t>(freedom)].occasions++ < worst_occasions_;
    if (!is_worst && draw(freedom) >= chance) return Use::none;
    chaos_.note_use(freedom);
    return is_worst ? Use::worst : Use::random;
}

std::uint32_t ChaosChoices::number(Freedom freedom, std::uint32_t least, std::uint32_t most) {
    return least + static_cast<std::uint32_t>(draw(freedom) * (most - least + 1.0));
}

Duration ChaosChoices::time(Freedom freedom, Duration least, Duration most) {
    const double ratio = std::chrono::duration<double>(most) / least;
    return std::chrono::duration_cast<Duration>(least * std::pow(ratio, draw(freedom)));
}

double ChaosChoices::draw(Freedom freedom) {
    const auto index = static_cast<std::size_t>(freedom);
    return as_fraction(mix(mix(mix(chaos_.seed(), identity_), index), counts_[index].draws++));
}

std::string explain_chaos(Freedoms used, std::uint64_t seed) {
    const int count = std::popcount(used.bits());
    const std::string summary =
        os::text("softhca: with --seed ", seed, ", --chaos used ", used.names(), '\n');
    if (count == 1) {
        return os::text(summary, "softhca: if the run passes with --chaos=no-", used.names(),
                        ", see what 'softhca help chaos' says of that freedom");
    }
    std::uint64_t second_half = used.bits();
    for (int i = 0; i < count / 2; ++i) second_half &= second_half - 1;
    return os::text(summary, "softhca: to narrow them down, run it again with each half:\n",
                    "  --seed ", seed, " --chaos=", Freedoms(used.bits() ^ second_half).names(),
                    "\n  --seed ", seed, " --chaos=", Freedoms(second_half).names(),
                    "\nsofthca: if both pass, switch off one at a time, with --chaos=no-NAME");
}

}  // namespace softhca::fabric
