#include "tools/cli/test/hang.hpp"

#include "tools/cli/test/descendants.hpp"

namespace softhca::cli {

std::vector<fabric::TestFinding> explain_hang() {
    std::vector<fabric::TestFinding> hangs;
    for (const common::ProcessInfo& process : processes_of_test()) {
        const fabric::Wait wait{fabric::Wait::Kind::other, "it has not ended"};
        hangs.push_back(
            {fabric::TestFinding::Cause::hang, title_of(process), wait.text + '\n', {wait}});
    }
    return hangs;
}

}  // namespace softhca::cli
