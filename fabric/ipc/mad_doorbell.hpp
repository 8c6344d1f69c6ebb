#pragma once

namespace softhca::device::mad {

/// The one byte that a management port's pipe holds while messages wait.
inline constexpr char doorbell = '\xb1';

}  // namespace softhca::device::mad
