#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "device/memory/memory_window.hpp"
#include "device/memory/pinning/pin.hpp"
#include "transport/memory.hpp"

namespace softhca::device {

/// Memory as one QP reaches it, through keys.
class KeyedMemory final : public transport::Memory {
public:
    explicit KeyedMemory(const KeyTable& keys);

    /// Receives may be another PD's. Where a PD is null, no key works.
    void set_domains(const ProtectionDomain* general, const ProtectionDomain* for_receives);
    /// For XRC, where an SRQ may be another context's.
    void set_keys(const KeyTable& keys) { keys_ = &keys; }

    [[gnu::flatten]] bool permits(transport::Access access, const transport::Range& range) override;
    [[gnu::flatten]] bool read(transport::Access access, const transport::Range& range,
                               transport::FrameWriter& out) override;
    [[gnu::flatten]] bool write(transport::Access access, const transport::Range& range,
                                const std::uint8_t* bytes) override;
    std::optional<std::uint64_t> atomic(transport::Opcode opcode, const transport::Range& range,
                                        const transport::AtomicOperands& operands) override;
    bool bind(const transport::WindowBinding& binding) override;
    bool invalidate(std::uint32_t key) override;

    /// Why the latest access was refused; empty if none has been since the last call.
    std::string take_explanation() { return std::exchange(explanation_, {}); }

private:
    using WindowLock = std::unique_lock<os::SpinLock>;

    /// Null if the access is refused. If the key is a window's, `lock` holds that.
    const Grant* locate(transport::Access access, const transport::Range& range, WindowLock& lock);
    // For all but pinned memory that is as it was registered.
    [[gnu::noinline]] bool read_indirectly(const Grant& grant, transport::Access access,
                                           const transport::Range& range,
                                           transport::FrameWriter& out);
    [[gnu::noinline]] bool write_indirectly(const Grant& grant, transport::Access access,
                                            const transport::Range& range,
                                            const std::uint8_t* bytes);
    /// Tells of a stale access. Returns whether the access counts as done.
    bool accept(Pin::Outcome outcome, const Grant& grant, transport::Access access,
                const transport::Range& range);

    [[gnu::noinline]] MemoryWindow* lock_window(std::uint32_t key, WindowLock& lock);
    [[gnu::noinline]] bool accept_unless(std::string_view why, std::uint32_t window_key);
    template <typename... Parts>
    [[gnu::cold, gnu::noinline]] std::nullptr_t refuse(const Parts&... why);
    [[gnu::cold, gnu::noinline]] std::nullptr_t refuse_outside(const Grant& grant,
                                                               const transport::Range& range);
    [[gnu::noinline]] bool refuse_unmapped(const transport::Range& range);

    const KeyTable* keys_;
    const ProtectionDomain* protection_ = nullptr;
    const ProtectionDomain* receive_protection_ = nullptr;
    MemoryWindow::Binder identity_;
    DirectAccess direct_;
    std::string explanation_;
};

}  // namespace softhca::device
