#pragma once

#include "tests/support/process.hpp"

namespace softhca::tests {

/// Runs `softhca run --fabric new ARGUMENTS...` to its end.
inline Outcome launch(Command arguments, const Environment& extra = {}) {
    arguments.insert(arguments.begin(), {SOFTHCA_COMMAND, "run", "--fabric", "new"});
    return run(arguments, extra);
}

}  // namespace softhca::tests
