#include "verbs-provider/shim/provider/fork_path.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <charconv>

namespace softhca::shim {
namespace {

constinit std::array<char, 24> path_of_forks{};
constinit std::size_t length_of_path = 0;
constinit std::atomic<unsigned> forks = 0;

/// A descendant for which there is no room keeps the path of its parent.
void extend_path() {
    char* const slash = path_of_forks.data() + length_of_path;
    char* const limit = &path_of_forks.back();
    if (slash == limit) return;
    const auto [end, error] = std::to_chars(slash + 1, limit, forks.exchange(0));
    if (error != std::errc()) return;
    *slash = '/';
    *end = '\0';
    length_of_path = end - path_of_forks.data();
}

[[gnu::constructor]] void start_counting_forks() {
    pthread_atfork([] { ++forks; }, nullptr, extend_path);
}

}  // namespace

const char* fork_path() {
    return path_of_forks.data();
}

}  // namespace softhca::shim
