#include "transport/wire/icrc.hpp"

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

namespace softhca::transport {

CrcKernel detect_crc_kernel() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("pclmul")) {
        if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("vpclmulqdq"))
            return CrcKernel::clmul;
        return __builtin_cpu_supports("avx512f") ? CrcKernel::clmul_512 : CrcKernel::clmul_256;
    }
#elif defined(__aarch64__)
    if ((getauxval(AT_HWCAP) & HWCAP_CRC32) != 0) return CrcKernel::armv8;
#endif
    return CrcKernel::table;
}

}  // namespace softhca::transport
