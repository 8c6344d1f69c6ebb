#pragma once

namespace softhca::shim {

/// How this process descends by forks from the one that started its program. It is empty there,
/// "/2" in that one's second child, and "/2/1" in the first child of that.
const char* fork_path();

}  // namespace softhca::shim
