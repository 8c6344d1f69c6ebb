#pragma once

#include <sys/resource.h>

#include <cstdint>
#include <string_view>

#include "os/error.hpp"

namespace softhca::os {

/// Throws EFBIG if a file may not grow to `size`, because trying would raise SIGXFSZ. The limit
/// holds for a memfd too.
inline void require_file_size(std::uint64_t size, std::string_view what) {
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || size <= limit.rlim_cur) return;
    throw Error(EFBIG, what, ": it takes ", size, " bytes, and the limit on file sizes is ",
                limit.rlim_cur, "; raise `ulimit -f`");
}

}  // namespace softhca::os
