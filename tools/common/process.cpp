#include "tools/common/process.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "os/error.hpp"

namespace softhca::common {

std::optional<ProcessInfo> ProcessInfo::read(const std::string& pid) {
    const std::string stat = os::text(std::ifstream("/proc/" + pid + "/stat").rdbuf());
    // The name stands in parentheses, and may itself contain spaces and parentheses.
    const std::size_t name_start = stat.find('(') + 1;
    const std::size_t name_end = stat.rfind(')');
    if (name_end == std::string::npos) return std::nullopt;

    std::istringstream words(stat.substr(name_end + 1));
    std::vector<std::string> fields(20);  // starting with the third field of proc(5)
    for (std::string& field : fields) words >> field;
    return ProcessInfo{pid, stat.substr(name_start, name_end - name_start), fields[1], fields[19],
                       fields[0][0]};
}

std::vector<ProcessInfo> ProcessInfo::read_all() {
    std::vector<ProcessInfo> all;
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
        const std::string number = entry.path().filename();
        if (number.find_first_not_of("0123456789") != std::string::npos) continue;
        if (const auto process = read(number)) all.push_back(*process);
    }
    return all;
}

std::vector<std::filesystem::path> ProcessInfo::threads() const {
    std::vector<std::filesystem::path> all;
    std::error_code error;
    for (std::filesystem::directory_iterator thread("/proc/" + pid + "/task", error), end;
         thread != end; thread.increment(error))
        all.push_back(*thread);
    return all;
}

pid_t fork_bound_child(int signal, const std::string& program) {
    const pid_t parent = getpid();
    const pid_t child = os::check(fork(), "cannot start ", program);
    if (child != 0) return child;
    prctl(PR_SET_PDEATHSIG, signal);
    if (getppid() != parent) raise(SIGKILL);  // the parent died before the prctl
    return 0;
}

std::vector<char*> argv_of(std::vector<std::string>& words) {
    std::vector<char*> arguments(words.size() + 1);
    for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    return arguments;
}

}  // namespace softhca::common
