// Runs small programs twice under --strict: once with their bug, and once as the correct twin.
#pragma once

#include <span>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests::strict_programs {

inline constexpr int finding_status = 86;

inline void succeed(const Qp& qp) {
    must(qp.next().status == IBV_WC_SUCCESS ? 0 : EIO, "a completion");
}

/// Two QPs and their buffers.
struct Scene {
    explicit Scene(const QpOptions& for_a = {}, const QpOptions& for_b = {})
        : pair(device, for_a, for_b) {}

    Request write(unsigned flags = IBV_SEND_SIGNALED) const {
        return {IBV_WR_RDMA_WRITE, {out.all()}, in.remote(), 7, flags};
    }

    /// Holds back what `a` posts next, until release() is called.
    void hold() const {
        Transition drain{{.qp_state = IBV_QPS_SQD}, IBV_QP_STATE};
        must(a.try_modify(drain), "ibv_modify_qp");
    }
    void release() const {
        Transition resume{{.qp_state = IBV_QPS_RTS}, IBV_QP_STATE};
        must(a.try_modify(resume), "ibv_modify_qp");
    }

    Device device;
    Buffer out{device, 64};
    Buffer in{device, 64};
    Pair pair;
    const Qp& a = pair.a;
    const Qp& b = pair.b;
};

/// Runs `program` in a child, and gives its status and its messages.
inline Outcome outcome_of(const std::function<void()>& program) {
    const Messages messages;
    Outcome outcome{Peer([&](const SideChannel&) { program(); }).wait()};
    for (const std::string& line : messages.lines()) outcome.output += line + '\n';
    return outcome;
}

inline void expect_clean(const std::function<void()>& program) {
    const Outcome outcome = outcome_of(program);
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.output, "");
}

/// The bug must be a finding of `check` that has `message`, and the twin must be clean. Returns the
/// finding.
inline std::string expect_finding(void (*program)(bool bug), const std::string& check,
                                  const std::string& message) {
    expect_clean([&] { program(false); });
    const Outcome bug = outcome_of([&] { program(true); });
    EXPECT_EQ(bug.status, finding_status) << bug.output;
    EXPECT_THAT(bug.output, AllOf(HasSubstr(message), HasSubstr("--strict=no-" + check + ' ')));
    return bug.output;
}

/// Matches a finding with a stack for `event` that passes through `function`.
inline auto HasStack(const std::string& event, const std::string& function) {
    return ::testing::ContainsRegex("  " + event + " at:\n(    #[^\n]*\n)*    #[0-9]+ [^\n]*" +
                                    function);
}

}  // namespace softhca::tests::strict_programs
