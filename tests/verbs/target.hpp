// A process that is only written to, and descriptors that run out.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <deque>
#include <functional>
#include <vector>

#include "os/race_detector.hpp"
#include "tests/verbs/support.hpp"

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

/// UBSan takes a pipe to check an object's type, and reports an error if it gets none.
inline bool may_use_up_descriptors() {
    return !is_sanitized || os::race_detector::is_present();
}

class DescriptorLimit : public ::testing::Test {
protected:
    void SetUp() override {
        if (!may_use_up_descriptors()) GTEST_SKIP() << "UBSan needs descriptors of its own";
    }
};

/// Leaves the process `spare` descriptors.
inline void use_up_descriptors(int spare = 0) {
    lower_limit(RLIMIT_NOFILE, 256);
    std::vector<int> taken;
    for (int number = 0; (number = open("/", O_PATH)) >= 0;) taken.push_back(number);
    for (int i = 0; i < spare; ++i) close(taken.at(i));
}

}  // namespace softhca::tests
