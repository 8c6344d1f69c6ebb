#include "tools/cli/test/test.hpp"

#include <cstdlib>

#include "fabric/membership.hpp"
#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/run/environment.hpp"
#include "tools/cli/run/launch.hpp"
#include "tools/cli/test/child.hpp"
#include "tools/cli/test/fabric_guard.hpp"
#include "tools/cli/test/fault_hits.hpp"
#include "tools/cli/test/findings.hpp"
#include "tools/cli/test/traffic.hpp"

namespace softhca::cli {
namespace {

using device::TestLog;

/// Follows what the test's processes enter in its log.
class LogReader {
public:
    /// `outer` is the log of a test that this one is part of, if any.
    LogReader(const std::filesystem::path& own, const std::filesystem::path& outer)
        : outer_(TestLog::open(outer)), own_(TestLog::create(own)) {}

    void catch_up() {
        for (const TestLog::Entry& entry : own_->read(offset_)) {
            if (entry.kind == TestLog::Kind::finding) {
                findings.add(device::LoggedFinding::decode(entry.text));
                continue;
            }
            faults.add(entry);
            // We inherit the outer test's faults, so it must learn what became of them.
            if (outer_ && entry.kind != TestLog::Kind::fault_set)
                outer_->add(entry.kind, entry.text);
        }
    }

    Findings findings;
    FaultTally faults;

private:
    std::shared_ptr<const TestLog> outer_;
    std::shared_ptr<const TestLog> own_;
    std::uint64_t offset_ = 0;
};

void enter_test_environment(Variables variables, const device::Settings& settings,
                            const device::View& view) {
    variables[sysfs_variable] = view.sysfs_root;
    variables["SOFTHCA_TEST_LOG"] = settings.test_log;
    set_variables(variables);
    unsetenv("SOFTHCA_REQUIRE_TRAFFIC");  // it is asked of the whole test, not of each within it
}

Ending run_on_own_fabric(const std::vector<std::string>& program, device::Settings settings) {
    const Variables variables = program_environment(settings);
    const std::filesystem::path outer_log =
        std::exchange(settings.test_log, settings.folder / device::test_log_name);
    const Disposal disposal(settings);
    const device::FabricFolder folder(settings);  // the log needs it before the daemon does
    LogReader log(settings.test_log, outer_log);
    const device::View view = device::describe(settings);
    // A member keeps the fabric up between the test's processes, even if its daemon is killed.
    const device::Membership membership(settings, view);
    start_ports(view, settings);
    for (const auto& device : view.devices) os::note(summary(device, settings));
    enter_test_environment(variables, settings, view);

    const Ending ending = run_child(program, [&] {
        log.catch_up();
        return log.findings.lets_test_go_on();
    });
    log.catch_up();

    const bool has_passed = ending.is_success() && log.findings.empty();
    const bool were_faults_possible = log.faults.report(has_passed);
    if (!log.findings.empty()) return {.status = status_finding};
    if (!has_passed) return ending;
    if (!check_traffic(settings, program[0], membership.is_stale()))
        return {.status = status_too_little_traffic};
    return {.status = were_faults_possible ? EXIT_SUCCESS : status_impossible_fault};
}

}  // namespace

int run_test(const Invocation& invocation, const device::Settings& settings) {
    return imitate(run_on_own_fabric(invocation.program, settings));
}

}  // namespace softhca::cli
