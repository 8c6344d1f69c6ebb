#include "fabric/faults/fault_list.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>

#include "os/no_cancellation.hpp"
#include "os/replace_file.hpp"

// Each line is: ID SEED NANOSECONDS SPEC

namespace softhca::fabric {
namespace {

constexpr const char* fault_list_name = "faults";
constexpr std::size_t longest_fault_list = 64 * 1024;

}  // namespace

std::vector<Rule> read_fault_list(const os::Descriptor& folder) {
    const os::NoCancellation no_cancellation;
    const int number =
        openat(folder.get(), fault_list_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (number < 0 && errno == ENOENT) return {};
    const os::Descriptor file(os::check(number, "cannot open the fabric's list of faults"));
    std::string text(longest_fault_list, '\0');
    text.resize(static_cast<std::size_t>(os::check(read(file.get(), text.data(), text.size()),
                                                   "cannot read the fabric's list of faults")));

    std::istringstream lines(text);
    lines.imbue(std::locale::classic());
    std::vector<Rule> rules;
    std::uint32_t id = 0;
    std::uint64_t seed = 0;
    transport::Duration::rep since = 0;
    for (std::string spec; lines >> id >> seed >> since >> spec;) {
        for (Fault& fault : parse_faults(spec)) {
            rules.push_back(
                {std::move(fault), seed, transport::Time(transport::Duration(since)), id});
        }
    }
    return rules;
}

void write_fault_list(const os::Descriptor& folder, std::span<const Rule> rules) {
    std::string text;
    for (const Rule& rule : rules) {
        text += os::text(rule.id, ' ', rule.seed, ' ', rule.since.time_since_epoch().count(), ' ',
                         rule.fault.text, '\n');
    }
    os::replace_file(folder, fault_list_name, text);
}

}  // namespace softhca::fabric
