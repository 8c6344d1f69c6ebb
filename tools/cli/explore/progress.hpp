#pragma once

#include <string>

#include "transport/time.hpp"

namespace softhca::cli::explore {

/// Shows progress on standard error, unless that is to be quiet. A terminal gets one line that is
/// rewritten, and anything else a new line every ten seconds.
class ProgressLine {
public:
    ProgressLine();
    ProgressLine(const ProgressLine&) = delete;
    ~ProgressLine();

    void show(const std::string& text);

private:
    bool is_terminal_;
    bool is_shown_ = false;
    transport::Time start_ = transport::Time::clock::now();
    transport::Time last_line_ = start_;
};

}  // namespace softhca::cli::explore
