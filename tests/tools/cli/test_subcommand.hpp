#pragma once

#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {

/// The fixture for tests of `softhca test`.
class TestSubcommand : public FabricTest {
protected:
    static Command command(Command words) {
        words.insert(words.begin(), {SOFTHCA_COMMAND, "test"});
        return words;
    }

    /// In the script, $0 is softhca, $1 the example that reconnects, and $2 programs/sender.cpp.
    static Command script(const std::string& text, Command options = {}) {
        options.insert(options.end(),
                       {"sh", "-c", text, SOFTHCA_COMMAND, RECONNECT_EXAMPLE, SENDER_PROGRAM});
        return command(options);
    }

    static std::string first_line(const std::string& text) {
        return text.substr(0, text.find('\n'));
    }
};

}  // namespace softhca::tests
