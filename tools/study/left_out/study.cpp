// `softhca study` in a build that has no toml++.

#include "tools/study/study.hpp"

#include "os/error.hpp"

namespace softhca::study {

void run_study(const std::filesystem::path& /*file*/, const std::filesystem::path& /*output*/) {
    throw os::Error(ENOTSUP,
                    "this softhca was built without toml++, which reads study files; install "
                    "that and build again, or use softhca's package");
}

std::vector<fabric::HelpEntry> key_help(std::string_view /*table*/) {
    return {{"(none)", "This softhca was built without toml++, and cannot run studies."}};
}

}  // namespace softhca::study
