#pragma once

#include <memory>
#include <string>

#include "fabric/config/test_log.hpp"
#include "os/stack_trace.hpp"
#include "verbs-provider/verbs/objects.hpp"

namespace softhca::provider::strict {

/// The requests of one posted list share a stack trace.
using Stack = std::shared_ptr<const os::StackTrace>;

inline Stack current_stack() {
    return std::make_shared<const os::StackTrace>();
}

/// A misuse of verbs: what it is, and the calls that had a part in it.
class Finding {
public:
    template <typename... Parts>
    explicit Finding(const ibv_context& context, const Parts&... what)
        : test_log_(OpenDevice::of(const_cast<ibv_context*>(&context)).impl.test_log()),
          text_(os::text(context.device->name, ": strict: ", what..., '\n')) {}
    template <typename... Parts>
    explicit Finding(const ibv_qp& qp, const Parts&... what)
        : Finding(*qp.context, "QP ", os::Hex{qp.qp_num}, ": ", what...) {}

    /// Adds a call, unless `stack` is null.
    Finding& at(std::string_view event, const Stack& stack);
    /// Prints the finding with the present call, whatever the verbosity, adds it to the log of
    /// `softhca test`, and ends the process.
    [[noreturn]] void report();

private:
    /// `stream` is as in LoggedFinding.
    void add_to_test_log(std::string stream) const;

    const fabric::TestLog* test_log_;
    std::string text_;
};

}  // namespace softhca::provider::strict
