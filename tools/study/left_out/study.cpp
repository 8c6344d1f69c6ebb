// `softhca study` in a build that has no toml++.

#include "tools/study/study.hpp"

#include "os/error.hpp"

namespace softhca::study {

void run_study(const std::filesystem::path& /*file*/, const std::filesystem::path& /*output*/) {
    throw os::Error(ENOTSUP,
                    "this softhca was built without toml++, which reads study files; install "
                    "that and build again, or use softhca's package");
}

}  // namespace softhca::study
