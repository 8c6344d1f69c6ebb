#include "device/engine/daemon_watch.hpp"

#include "os/log.hpp"

namespace softhca::device {

void DaemonWatch::start_rejoining() try {
    request(Request::rejoin);
    if (!thread_) thread_.emplace("softhca-rejoin", [this] { run(); });
} catch (const std::exception& error) {
    // The next lease of QP numbers tries again.
    os::warn_of("softhca: cannot rejoin the fabric: ", error);
}

void DaemonWatch::request(Request what) {
    request_ = what;
    request_.notify_one();
}

// The thread stays until the engine ends, since ThreadSanitizer reports a finished one as a leak.
void DaemonWatch::run() {
    for (; request_.exchange(Request::none) != Request::stop; request_.wait(Request::none)) {
        try {
            const os::LockGuard control(control_);
            membership_.rejoin();
            watch();
        } catch (const std::exception& error) {
            os::warn_of("softhca: cannot rejoin the fabric: ", error);
        }
        rejoined_.wake();
    }
}

}  // namespace softhca::device
