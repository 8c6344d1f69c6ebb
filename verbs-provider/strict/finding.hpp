#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string>

#include "fabric/config/test_log.hpp"
#include "os/stack_trace.hpp"
#include "os/text.hpp"

namespace softhca::provider::strict {

/// Shared by the requests of one list.
using Stack = std::shared_ptr<const os::StackTrace>;

inline Stack current_stack() {
    return std::make_shared<const os::StackTrace>();
}

/// A misuse of verbs: what it is, and the calls that had a part in it.
class Finding {
public:
    template <typename... Parts>
    explicit Finding(const ibv_context& context, const Parts&... what)
        : test_log_(test_log_of(context)),
          text_(os::text(context.device->name, ": strict: ", what..., '\n')) {}
    template <typename... Parts>
    explicit Finding(const ibv_qp& qp, const Parts&... what)
        : Finding(*qp.context, "QP ", os::Hex{qp.qp_num}, ": ", what...) {}

    /// Adds a call, unless `stack` is null.
    Finding& at(std::string_view event, const Stack& stack);
    /// Prints it with the present call, whatever the verbosity, tells `softhca test`, and ends the
    /// process.
    [[noreturn]] void report();

private:
    static const device::TestLog* test_log_of(const ibv_context& context);
    /// `stream` is as in LoggedFinding.
    void tell_test(std::string stream) const;

    const device::TestLog* test_log_;
    std::string text_;
};

}  // namespace softhca::provider::strict
