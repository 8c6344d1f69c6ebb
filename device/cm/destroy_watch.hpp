#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace softhca::device::cm {

/// Tells whether rdma_destroy_id waits for an event to be acknowledged. librdmacm counts
/// acknowledgements by itself, and waits after we have destroyed the id. So we see only that the
/// thread sleeps on a futex within librdmacm's structure for that id.
class DestroyWatch {
public:
    /// The calling thread has destroyed the id whose structure is at `uid`.
    void note_destroy(std::uint64_t uid);

    /// Calls `visit` with the uid of each id whose destroy is blocked.
    void for_each_blocked(const auto& visit) const {
        for (const Destroy& destroy : latest_) {
            if (is_blocked(destroy)) visit(destroy.uid);
        }
    }

private:
    struct Destroy {
        pid_t thread = 0;
        std::uint64_t uid = 0;
        std::uintptr_t channel = 0;  ///< shows that the structure has not been freed since
    };

    static bool is_blocked(const Destroy& destroy);

    std::array<Destroy, 32> latest_{};  ///< one for each thread
    std::size_t replaced_ = 0;
};

}  // namespace softhca::device::cm
