#pragma once

#include <cstddef>
#include <cstdint>

#include "transport/wire/bytes.hpp"

namespace softhca::transport {

/// Streaming (non-temporal) stores bypass the cache.
enum class Stores : std::uint8_t { cached, streaming };
inline constexpr std::size_t min_streaming_size = 1024;

/// Copies with streaming stores on x86-64, and with ordinary ones elsewhere.
[[gnu::noinline]] void copy_streaming(Bytes from, std::uint8_t* to);

}  // namespace softhca::transport
