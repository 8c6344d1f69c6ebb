#pragma once

#include <optional>
#include <string>

#include "device/memory_region.hpp"
#include "transport/memory.hpp"

namespace softhca::device {

/// Memory as one QP reaches it, through keys.
class KeyedMemory final : public transport::Memory {
public:
    explicit KeyedMemory(const ProtectionDomain& domain)
        : domain_(domain), keys_(domain.context().keys()) {}

    bool permits(transport::Access access, const transport::Range& range) override {
        return locate(access, range) != nullptr;
    }
    bool read(transport::Access access, const transport::Range& range,
              transport::FrameWriter& out) override;
    bool write(transport::Access access, const transport::Range& range,
               const std::uint8_t* bytes) override;
    std::optional<std::uint64_t> atomic(transport::Opcode opcode, const transport::Range& range,
                                        const transport::AtomicOperands& operands) override;

    /// Why the latest access was refused; empty if none has been since the last call.
    std::string take_explanation() { return std::exchange(explanation_, {}); }

private:
    std::uint8_t* locate(transport::Access access, const transport::Range& range);
    [[gnu::cold]] std::string explain(transport::Access access,
                                      const transport::Range& range) const;

    const ProtectionDomain& domain_;
    const KeyTable& keys_;
    std::string explanation_;
};

}  // namespace softhca::device
