// What --strict knows of the memory of outstanding work, by address. The adapter and free() look at
// this, and neither can take the tracker's mutex, so it has a mutex of its own.
#pragma once

#include <optional>
#include <vector>

#include "device/memory/pinning/pin.hpp"
#include "verbs-provider/strict/finding.hpp"

namespace softhca::provider::strict {

/// It comes just before the pin table in the lock order. Its holder defers signals, which keeps
/// the holder's own calls of free() from the monitor.
inline constinit os::Mutex buffer_mutex;

/// What the program has stored into a buffer before the adapter began to fill it.
struct Store {
    ByteRange range;                   ///< from the first changed byte to the last
    std::optional<std::uint8_t> fill;  ///< if all changed bytes have one value
};

/// One scatter-gather entry of outstanding work. It can be found by address while it lives.
class BufferUse {
public:
    /// Only this much of a buffer is watched for stores, since that takes a copy.
    static constexpr std::size_t watched_bytes = 16 << 10;

    /// `pin` is empty for an on-demand region.
    BufferUse(ByteRange bytes, transport::Access kind, std::weak_ptr<device::Pin> pin,
              std::uint64_t work_id, Stack post) EXCLUDES(buffer_mutex);
    BufferUse(const BufferUse&) = delete;
    ~BufferUse() EXCLUDES(buffer_mutex);

    /// Copies the bytes at `address` as the adapter sees them. Returns false if they are unmapped.
    bool read(std::uintptr_t address, std::span<std::uint8_t> to) const;

    /// Where the program has freed some of the buffer, or null.
    Stack freeing() const EXCLUDES(buffer_mutex);
    std::optional<Store> store() const EXCLUDES(buffer_mutex);

    /// The bytes have a further use, for which the program may have stored into them.
    static void note_other_use(os::AddressRange bytes) REQUIRES(buffer_mutex);
    /// The adapter is about to access the bytes. From then on a store may be the answer of a
    /// program that watches its memory, so only those that came before are recorded.
    static void note_access(transport::Access kind, os::AddressRange bytes) REQUIRES(buffer_mutex);
    static bool is_in_use(os::AddressRange bytes) REQUIRES(buffer_mutex);
    static void note_free(os::AddressRange block, const Stack& call) REQUIRES(buffer_mutex);

    /// A use for `kind` whose part of `bytes` was freed after its post, and where that was. Gives
    /// nothing if another use may be the one that is meant.
    static std::pair<const BufferUse*, Stack> find_freed(transport::Access kind,
                                                         os::AddressRange bytes)
        REQUIRES(buffer_mutex);

    const ByteRange range;
    const transport::Access access;
    const std::uint64_t id;
    const Stack posting;

private:
    void start_watching() REQUIRES(buffer_mutex);
    void look_for_store() REQUIRES(buffer_mutex);
    void stop_watching() REQUIRES(buffer_mutex);

    const std::weak_ptr<device::Pin> pin_;
    std::vector<std::uint8_t> as_posted_ GUARDED_BY(buffer_mutex);  ///< empty unless it is watched
    std::optional<Store> store_ GUARDED_BY(buffer_mutex);
    os::AddressRange freed_ GUARDED_BY(buffer_mutex);
    Stack freeing_ GUARDED_BY(buffer_mutex);
};

}  // namespace softhca::provider::strict
