#include "verbs-provider/strict/leaks.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>

#include "os/log.hpp"
#include "verbs-provider/strict/monitor.hpp"
#include "verbs-provider/strict/try_lock.hpp"

namespace softhca::provider::strict {
namespace {

struct KindNames {
    const char* object;
    const char* destroy;
};

constexpr auto kind_names = std::to_array<KindNames>({
    {"context", "ibv_close_device"},
    {"PD", "ibv_dealloc_pd"},
    {"MR", "ibv_dereg_mr"},
    {"MW", "ibv_dealloc_mw"},
    {"AH", "ibv_destroy_ah"},
    {"CQ", "ibv_destroy_cq"},
    {"SRQ", "ibv_destroy_srq"},
    {"QP", "ibv_destroy_qp"},
});

Finding refusal_of(const LiveObject& object) {
    const KindNames& names = kind_names[static_cast<std::size_t>(object.kind)];
    Finding finding(Check::refused_destroy, *object.context, names.destroy,
                    " failed with EBUSY, and the ", names.object,
                    " was never destroyed; destroy or detach what uses it first, and check the "
                    "result");
    return finding.at("refused", object.refusal);
}

void warn_of_leaks() REQUIRES(tracker_mutex) {
    std::array<std::size_t, kind_names.size()> counts{};
    for (const auto& [address, object] : tracker().objects)
        ++counts[static_cast<std::size_t>(object.kind)];
    std::string list;
    for (std::size_t i = 0; i < counts.size(); ++i) {
        if (counts[i] == 0) continue;
        list += os::text(list.empty() ? "" : ", ", counts[i], ' ', kind_names[i].object,
                         counts[i] > 1 ? "s" : "");
    }
    if (!list.empty()) os::warn("softhca: strict: warning: not freed at exit: " + list);
}

/// The refusal that came first, since the later ones may follow from it. A null `context` stands
/// for all.
const LiveObject* first_refused(const ibv_context* context) REQUIRES(tracker_mutex) {
    const LiveObject* first = nullptr;
    for (const auto& [address, object] : tracker().objects) {
        if (!object.refusal || (context != nullptr && object.context != context)) continue;
        if (first == nullptr || object.refusal_serial < first->refusal_serial) first = &object;
    }
    return first;
}

void check_at_exit(int /*status*/, void* /*argument*/) {
    at_c_boundary("softhca", "exit", [] {
        empty_quarantine();
        // A signal handler may have called exit() from within a verb.
        try_with_lock(tracker_mutex, []() REQUIRES(tracker_mutex) {
            if (const LiveObject* refused = first_refused(nullptr)) {
                std::fflush(nullptr);  // as exit() was about to
                refusal_of(*refused).report_without_caller();
            }
            if (checks.has(Check::leaks)) warn_of_leaks();
        });
    });
}

/// Other libraries free their objects in destructors that may run after this one. A handler that is
/// registered now runs after them all, unless it is bound to this library as those of atexit are.
[[gnu::destructor]] void check_leaks_last() {
    if (checks.any()) on_exit(check_at_exit, nullptr);
}

}  // namespace

void require_destroyed(const ibv_context& context) {
    if (const LiveObject* refused = first_refused(&context)) refusal_of(*refused).report();
}

}  // namespace softhca::provider::strict
