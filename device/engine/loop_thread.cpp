#include "device/engine/loop_thread.hpp"

#include <thread>

#include "os/log.hpp"

namespace softhca::device {

void LoopThread::start(const char* name, const Step& step) {
    thread_.emplace(name, [this, step] {
        for (transport::Time until = transport::at_once; !is_stopping_;) {
            try {
                until = step(until);
            } catch (const std::exception& error) {
                os::warn_of("softhca: ", error);
                std::this_thread::sleep_for(std::chrono::milliseconds(100));  // in case it persists
                until = transport::at_once;
            }
        }
    });
}

bool LoopThread::stop() {
    if (!thread_) return false;
    is_stopping_ = true;
    waker_.wake();
    thread_.reset();
    return true;
}

void LoopThread::disown() {
    if (thread_) thread_->disown();
    thread_.reset();
}

}  // namespace softhca::device
