#include "os/spin_lock.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "os/cpu.hpp"

namespace softhca::os {

void Backoff::wait() {
    constexpr unsigned spins = 100;
    constexpr unsigned yields = 20;
    if (++rounds_ <= spins) {
        relax_cpu();
    } else if (rounds_ <= spins + yields) {
        sched_yield();
    } else {
        const timespec nap{0, 50'000};
        syscall(SYS_nanosleep, &nap, nullptr);
    }
}

}  // namespace softhca::os
