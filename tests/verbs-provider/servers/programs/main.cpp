// scripted-host STEP[=ARGUMENT]...: an RDMA program that does what servers do, in any order.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "tests/verbs-provider/servers/programs/steps.hpp"

namespace softhca::tests::host {
namespace {

std::string report_path;

void follow(const std::vector<std::string>& script) {
    Steps steps{{"report", [](const std::string& path) { report_path = path; }}};
    steps.merge(process_steps());
    steps.merge(verbs_steps());
    steps.merge(connection_steps());
    for (const std::string& word : script) {
        const std::size_t equals = word.find('=');
        steps.at(word.substr(0, equals))(word.substr(equals + 1));
    }
}

}  // namespace

// A report file is opened for each line, since the script may close every descriptor.
void say(const std::string& line) {
    if (report_path.empty()) {
        dprintf(STDOUT_FILENO, "%s\n", line.c_str());
    } else {
        std::ofstream(report_path, std::ios::app) << line + '\n';
    }
}

}  // namespace softhca::tests::host

// No exit handlers run: LeakSanitizer's cannot work in a process that has changed its user.
int main(int count, char** arguments) {
    namespace host = softhca::tests::host;
    try {
        host::follow({arguments + 1, arguments + count});
        host::say("done");
        _exit(EXIT_SUCCESS);
    } catch (const std::exception& error) {
        host::say(softhca::os::text("failed: ", error.what()));
        _exit(EXIT_FAILURE);
    }
}
