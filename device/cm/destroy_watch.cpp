#include "device/cm/destroy_watch.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "os/address_space.hpp"
#include "os/proc_folder.hpp"
#include "os/text.hpp"

namespace softhca::device::cm {
namespace {

/// librdmacm's structure begins with the public rdma_cm_id, and is smaller than this.
constexpr std::uint64_t most_structure_size = 1024;

/// Reads rdma_cm_id::channel, which is the structure's second pointer. Returns 0 if it cannot.
std::uintptr_t channel_pointer_of(std::uint64_t uid) {
    std::uintptr_t channel = 0;
    os::try_copy_from({reinterpret_cast<std::uint8_t*>(&channel), sizeof channel},
                      uid + sizeof(void*));
    return channel;
}

/// Returns 0 unless the thread sleeps on a futex.
std::uint64_t futex_awaited_by(pid_t thread) {
    const os::Descriptor file(
        os::open_in_proc(os::text("self/task/", thread, "/syscall").c_str(), O_RDONLY));
    std::array<char, 64> line{};
    if (!file || read(file.get(), line.data(), line.size() - 1) <= 0) return 0;
    std::istringstream words(line.data());
    long call = -1;
    std::uint64_t address = 0;
    words >> call >> std::hex >> address;
    return call == SYS_futex ? address : 0;
}

}  // namespace

void DestroyWatch::note_destroy(std::uint64_t uid) {
    const pid_t thread = gettid();
    auto* slot = std::ranges::find(latest_, thread, &Destroy::thread);
    if (slot == latest_.end()) slot = &latest_[replaced_++ % latest_.size()];
    *slot = {thread, uid, channel_pointer_of(uid)};
}

bool DestroyWatch::is_blocked(const Destroy& destroy) {
    return destroy.channel != 0 && channel_pointer_of(destroy.uid) == destroy.channel &&
           futex_awaited_by(destroy.thread) - destroy.uid < most_structure_size;
}

}  // namespace softhca::device::cm
