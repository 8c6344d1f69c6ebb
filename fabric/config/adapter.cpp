#include "fabric/config/adapter.hpp"

#include <type_traits>

static_assert(std::is_trivially_copyable_v<softhca::device::Adapter>, "it travels as its bytes");
