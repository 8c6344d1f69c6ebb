#include "transport/wire/icrc.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace softhca::transport {

CrcKernel detect_crc_kernel() {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("pclmul")) {
        const bool wide = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq");
        return wide ? CrcKernel::wide_clmul : CrcKernel::clmul;
    }
#endif
    return CrcKernel::isal;
}

Block Icrc::isal_append(Block crc, const std::uint8_t* bytes, std::size_t size,
                        std::uint8_t* copy) {
    auto value = static_cast<std::uint32_t>(crc[0]);
    if (copy == nullptr) return Block{crc32_gzip_refl(value, bytes, size), 0};

    // The application may be writing to the source, and the CRC has to match the copy.
    std::array<std::uint8_t, 2048> snapshot;
    for (std::size_t done = 0; done < size; done += snapshot.size()) {
        const std::size_t part = std::min(size - done, snapshot.size());
        std::memcpy(snapshot.data(), bytes + done, part);
        value = crc32_gzip_refl(value, snapshot.data(), part);
        std::memcpy(copy + done, snapshot.data(), part);
    }
    return Block{value, 0};
}

}  // namespace softhca::transport
