#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "os/error.hpp"
#include "tests/support/files.hpp"
#include "tests/support/scratch_fabric.hpp"

namespace softhca::tests {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class FabricTest : public ::testing::Test {
protected:
    Outcome softhca(const std::string& subcommand, const Command& arguments = {},
                    const Environment& extra = {}) const {
        return run(fabric.command(subcommand, arguments), extra);
    }

    ScratchFabric fabric;
};

/// The message of the os::Error that `action` throws.
inline std::string refusal_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const os::Error& error) {
        return error.what();
    }
    return "(nothing was refused)";
}

}  // namespace softhca::tests
