#include "device/fork.hpp"

#include <pthread.h>

#include <array>
#include <atomic>

#include "device/random.hpp"

namespace softhca::device {
namespace {

constinit os::Mutex forking;  ///< glibc lets several threads run their fork handlers at once

struct Stage {
    std::atomic<const ForkHandler*> handler = nullptr;
    /// What the fork under way has prepared, since `handler` may be set in the middle of one.
    const ForkHandler* prepared GUARDED_BY(forking) = nullptr;
};

constinit std::array<Stage, static_cast<std::size_t>(ForkStage::count)> stages;
constinit std::atomic<unsigned> generation = 0;

// These two are not analysed, since one takes the locks and the other releases them.

void prepare_stages() NO_THREAD_SAFETY_ANALYSIS {
    forking.lock();
    for (Stage& stage : stages) {
        const ForkHandler* handler = stage.prepared = stage.handler;
        if (handler != nullptr && handler->mutex != nullptr) handler->mutex->lock();
        if (handler != nullptr && handler->prepare != nullptr) handler->prepare();
    }
}

void finish_stages(void (*ForkHandler::*step)()) NO_THREAD_SAFETY_ANALYSIS {
    for (std::size_t i = stages.size(); i-- > 0;) {
        const ForkHandler* handler = stages[i].prepared;
        if (handler != nullptr && handler->*step != nullptr) (handler->*step)();
        if (handler != nullptr && handler->mutex != nullptr) handler->mutex->unlock();
    }
    forking.unlock();
}

void finish_in_child() {
    // These come first, so that no handler takes the child for its parent.
    ++generation;
    discard_random_pool();
    finish_stages(&ForkHandler::in_child);
}

}  // namespace

void set_fork_handler(ForkStage stage, const ForkHandler& handler) {
    [[maybe_unused]] static const int installed = pthread_atfork(
        prepare_stages, [] { finish_stages(&ForkHandler::in_parent); }, finish_in_child);
    stages[static_cast<std::size_t>(stage)].handler = &handler;
}

unsigned fork_generation() {
    return generation;
}

}  // namespace softhca::device
