// Warns of the objects that the program has not freed when it exits.

#include <array>
#include <cstdlib>

#include "os/log.hpp"
#include "verbs-provider/strict/strict.hpp"

namespace softhca::provider::strict {
namespace {

constexpr std::array kind_names{"context", "PD", "MR", "MW", "AH", "CQ", "SRQ", "QP"};

void warn_of_leaks(int /*status*/, void* /*argument*/) {
    at_c_boundary("softhca", "exit", [] {
        // A signal handler may have called exit() from within a verb.
        os::Backoff backoff;
        for (int tries = 0; !tracker_mutex.try_lock(); backoff.wait()) {
            if (++tries == 1000) return;
        }
        const os::LockGuard lock(tracker_mutex, std::adopt_lock);

        std::array<std::size_t, kind_names.size()> counts{};
        for (const auto& [object, origin] : tracker().objects)
            ++counts[static_cast<std::size_t>(origin.kind)];
        std::string list;
        for (std::size_t i = 0; i < counts.size(); ++i) {
            if (counts[i] == 0) continue;
            list += os::text(list.empty() ? "" : ", ", counts[i], ' ', kind_names[i],
                             counts[i] > 1 ? "s" : "");
        }
        if (!list.empty()) os::warn("softhca: strict: warning: not freed at exit: " + list);
    });
}

/// Other libraries free their objects in destructors that may run after this one. A handler that is
/// registered now runs after them all, unless it is bound to this library as those of atexit are.
[[gnu::destructor]] void check_leaks_last() {
    if (unchecked.open != nullptr) on_exit(warn_of_leaks, nullptr);
}

}  // namespace

}  // namespace softhca::provider::strict
