#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fabric/config/strict_checks.hpp"
#include "os/stack_trace.hpp"
#include "verbs-provider/verbs/objects.hpp"

namespace softhca::provider::strict {

using Check = fabric::StrictCheck;

/// The checks that are switched on. It is set before the first device is opened.
inline constinit fabric::StrictChecks checks;

/// The requests of one posted list share a stack trace.
using Stack = std::shared_ptr<const os::StackTrace>;

inline Stack current_stack() {
    return std::make_shared<const os::StackTrace>();
}

/// An address range that prints as words.
struct ByteRange : os::AddressRange {
    friend std::ostream& operator<<(std::ostream& out, const ByteRange& range) {
        if (range.size() == 1) return out << "the byte at " << os::Hex{range.start};
        return out << "the " << range.size() << " bytes at " << os::Hex{range.start};
    }
};

/// A misuse of verbs: what it is, and the calls that had a part in it.
class Finding {
public:
    template <typename... Parts>
    Finding(Check check, const device::Context& context, const Parts&... what)
        : check_(check),
          test_log_(context.test_log()),
          headline_(os::text(context.name(), ": strict: ", what..., '\n')) {}
    template <typename... Parts>
    Finding(Check check, const ibv_context& context, const Parts&... what)
        : Finding(check, OpenDevice::of(const_cast<ibv_context*>(&context)).impl, what...) {}
    template <typename... Parts>
    Finding(Check check, const ibv_qp& qp, const Parts&... what)
        : Finding(check, *qp.context, "QP ", os::Hex{qp.qp_num}, ": ", what...) {}

    Check check() const { return check_; }

    /// Adds a call, unless `stack` is null. `event` must outlive the finding.
    Finding& at(std::string_view event, const Stack& stack);

    /// Prints the finding with the present call, whatever the verbosity, adds it to the log of
    /// `softhca test`, and ends the process. It returns only if the check is switched off.
    void report();
    /// The same without the present call, for when that has no part in the misuse.
    void report_without_caller() const;

private:
    std::string describe() const;
    /// `stream` is as in LoggedFinding.
    void add_to_test_log(std::string stream, const std::string& text) const;

    Check check_;
    const fabric::TestLog* test_log_;
    std::string headline_;
    std::vector<std::pair<std::string_view, Stack>> calls_;
};

}  // namespace softhca::provider::strict
