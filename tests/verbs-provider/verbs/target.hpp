// A process that is only written to, and descriptors that run out.
#pragma once

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "tests/support/descriptor_limit.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {

/// A process that connects QPs when asked, and otherwise makes no call.
class Target {
public:
    /// `change` is what it does to itself in undergo().
    explicit Target(const std::function<void()>& change = {})
        : process_([&](const SideChannel& test) {
              const Device device;
              std::deque<Qp> qps;
              for (;;) {
                  if (test.hear<Order>() == Order::connect) {
                      test.connect(qps.emplace_back(device));
                  } else {
                      change();
                      test.meet();
                  }
              }
          }) {}

    void connect(const Qp& qp) const {
        process_.tell(Order::connect);
        process_.connect(qp);
    }
    void undergo() const {
        process_.tell(Order::change);
        process_.meet();
    }

private:
    enum class Order : char { connect, change };

    Peer process_;
};

/// The completion of an empty write.
inline ibv_wc knock(const Qp& qp) {
    return qp.perform({IBV_WR_RDMA_WRITE});
}

inline void lower_limit(decltype(RLIMIT_NOFILE) resource, rlim_t value) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = value;
    must(setrlimit(resource, &limit) == 0 ? 0 : errno, "setrlimit");
}

/// While it lives, no thread of the process gets anything from malloc. Not for sanitized builds.
class ExhaustedMemory {
public:
    ExhaustedMemory() {
        getrlimit(RLIMIT_DATA, &before_);
        lower_limit(RLIMIT_DATA, 1);  // unlike RLIMIT_AS, it stops threads' arenas from growing
        for (std::size_t size = 4096; size >= sizeof(void*); size -= sizeof(void*)) {
            while (void* block = std::malloc(size))
                *static_cast<void**>(block) = std::exchange(taken_, block);
        }
    }
    ExhaustedMemory(const ExhaustedMemory&) = delete;
    ~ExhaustedMemory() {
        setrlimit(RLIMIT_DATA, &before_);
        while (taken_ != nullptr) std::free(std::exchange(taken_, *static_cast<void**>(taken_)));
    }

    /// Call it before there are threads, or they keep what is left in arenas of their own.
    static void prepare() { mallopt(M_ARENA_MAX, 1); }

private:
    rlimit before_{};
    void* taken_ = nullptr;
};

/// Leaves the process `spare` descriptors.
inline void use_up_descriptors(int spare = 0) {
    lower_limit(RLIMIT_NOFILE, 256);
    std::vector<int> taken;
    for (int number = 0; (number = open("/", O_PATH)) >= 0;) taken.push_back(number);
    for (int i = 0; i < spare; ++i) close(taken.at(i));
}

}  // namespace softhca::tests
