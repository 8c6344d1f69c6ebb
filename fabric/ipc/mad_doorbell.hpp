#pragma once

namespace softhca::fabric::mad {

/// The byte that a umad file's pipe holds while messages are queued. The shim knows it too.
inline constexpr char doorbell = '\xb1';

}  // namespace softhca::fabric::mad
