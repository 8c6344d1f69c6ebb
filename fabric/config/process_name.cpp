#include "fabric/config/process_name.hpp"

#include <unistd.h>

#include <cerrno>

#include "fabric/config/tokens.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::fabric {

ProcessName ProcessName::of(std::string_view file_name, std::uint32_t number) {
    std::string plain(file_name.empty() ? "_" : file_name);
    for (char& letter : plain) {
        const bool is_visible = letter > ' ' && letter <= '~';
        if (!is_visible || std::string_view(",;:=").find(letter) != std::string_view::npos)
            letter = '_';
    }
    return {decltype(name)::of(plain), number};
}

ProcessName ProcessName::of_this_process(const TestLog* log) {
    ProcessName own = of(os::text(program_invocation_short_name, fork_path.load()));
    if (log == nullptr) return own;
    const os::NoCancellation no_cancellation;
    const std::string own_entry = os::text(own.name.view(), ' ', getpid());
    log->add(TestLog::Kind::process, own_entry);

    // A process keeps its PID across an exec, so the last such entry is the one just made.
    std::uint64_t start = 0;
    for (std::uint32_t namesakes = 0; const TestLog::Entry& entry : log->read(start)) {
        if (entry.kind != TestLog::Kind::process || !of(entry).is_namesake_of(own)) continue;
        ++namesakes;
        if (entry.text == own_entry) own.number = namesakes;
    }
    return own;
}

ProcessName ProcessName::of(const TestLog::Entry& entry) {
    return of(entry.text.substr(0, entry.text.find(' ')));
}

std::string ProcessName::pid_in(const TestLog::Entry& entry) {
    return entry.text.substr(entry.text.find(' ') + 1);
}

bool ProcessName::is_namesake_of(const ProcessName& other) const {
    return tokens::same(name.view(), other.name.view());
}

bool ProcessName::selects(const ProcessName& process) const {
    if (is_namesake_of(process)) return number == 0 || number == process.number;
    const std::string parent = os::text(name.view(), '/');
    return number == 0 && tokens::same(parent, process.name.view().substr(0, parent.size()));
}

std::string ProcessName::text() const {
    return number == 0 ? std::string(name.view()) : os::text(name.view(), ':', number);
}

}  // namespace softhca::fabric
