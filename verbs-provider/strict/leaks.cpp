#include "verbs-provider/strict/leaks.hpp"

#include <array>
#include <atomic>
#include <cstdlib>

#include "os/log.hpp"
#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {
namespace {

constexpr std::array kind_names{"context", "PD", "MR", "MW", "AH", "CQ", "SRQ", "QP"};

std::atomic<bool> is_counting = false;

auto& living_objects() {
    static auto& objects = *new std::map<const void*, std::pair<const ibv_context*, Kind>>;
    return objects;
}

void warn_of_leaks(int /*status*/, void* /*argument*/) {
    at_edge("softhca", "exit", [] {
        // A signal handler may have called exit() from within a verb.
        std::unique_lock lock(shadows().mutex, std::defer_lock);
        os::Backoff backoff;
        for (int tries = 0; tries < 1000 && !lock.try_lock(); ++tries) backoff.wait();
        if (!lock) return;

        std::array<std::size_t, kind_names.size()> counts{};
        for (const auto& [object, origin] : living_objects())
            ++counts[static_cast<std::size_t>(origin.second)];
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
[[gnu::destructor]] void count_last() {
    if (is_counting) on_exit(warn_of_leaks, nullptr);
}

}  // namespace

void count_in(const void* object, const ibv_context* context, Kind kind) {
    is_counting = true;
    living_objects()[object] = {context, kind};
}

void count_out(const void* object) {
    living_objects().erase(object);
}

void count_out_all(const ibv_context* context) {
    std::erase_if(living_objects(),
                  [&](const auto& entry) { return entry.second.first == context; });
}

void count_anew() {
    living_objects().clear();
}

}  // namespace softhca::provider::strict
