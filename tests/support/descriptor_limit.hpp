#pragma once

#include <gtest/gtest.h>

#include "os/race_detector.hpp"
#include "tests/support/process.hpp"

namespace softhca::tests {

/// UBSan opens a pipe to check an object's type, and reports an error if it has no descriptor for
/// that.
inline bool may_use_up_descriptors() {
    return !is_sanitized || os::race_detector::is_present();
}

class DescriptorLimit : public ::testing::Test {
protected:
    void SetUp() override {
        if (!may_use_up_descriptors()) GTEST_SKIP() << "UBSan needs descriptors of its own";
    }
};

}  // namespace softhca::tests
