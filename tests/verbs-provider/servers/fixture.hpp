#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "os/text.hpp"
#include "tests/support/scratch_fabric.hpp"

namespace softhca::tests {

namespace fs = std::filesystem;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

inline Command operator+(Command front, const Command& back) {
    front.insert(front.end(), back.begin(), back.end());
    return front;
}

/// Runs scripted hosts (see programs/) on a fabric of the test's own.
class HostTest : public testing::Test {
protected:
    HostTest() {
        std::ofstream(report_file()).close();
        fs::permissions(report_file(), fs::perms::all);
        // Daemonising starts threads in the child of a process that has some.
        const char* options = std::getenv("TSAN_OPTIONS");
        setenv("TSAN_OPTIONS", os::text(options ? options : "", " die_after_fork=0").c_str(), 1);
    }

    /// Other users may be unable to read the build folder, so they get a copy.
    void install_for_all() {
        const fs::path& root = fabric.scratch();
        fs::create_directories(root / "bin");
        fs::create_directories(root / "lib");
        fs::copy(SOFTHCA_LIB_DIR, root / "lib/softhca");
        for (std::string* program : {&launcher, &host}) {
            const fs::path copy = root / "bin" / fs::path(*program).filename();
            fs::copy(std::exchange(*program, copy), copy);
        }
        constexpr fs::perms usable = fs::perms::others_read | fs::perms::others_exec;
        for (const auto& entry : fs::recursive_directory_iterator(root)) {
            fs::permissions(entry, usable, fs::perm_options::add);
        }
        fs::permissions(root, fs::perms::all | fs::perms::sticky_bit);  // like /tmp
    }

    Command launch(const Command& options = {}) const {
        return Command{launcher, "run", "--fabric", fabric.folder()} + options + Command{"--"};
    }
    Command script(const Command& steps) const { return launch() + Command{host} + steps; }
    /// A host whose words go to report(), whatever it does to its standard output.
    Command reporting_host() const { return {host, "report=" + report_file().string()}; }

    std::string report() const {
        std::ostringstream text;
        text << std::ifstream(report_file()).rdbuf();
        return text.str();
    }
    bool reports(const std::string& word) const {
        const auto has = [&](const std::string& text) {
            return report().find(text) != std::string::npos;
        };
        eventually([&] { return has(word) || has("failed"); });
        return has(word);
    }

    /// Starts an echo server, and pings it from a client with the given launcher.
    void expect_echo(const Command& server_command, const Command& client_launcher) const {
        fs::resize_file(report_file(), 0);
        const Process server(server_command);
        ASSERT_TRUE(reports("ready ")) << report() << server.output();
        const std::string qpn = report().substr(std::string_view("ready ").size());
        EXPECT_EQ(run(client_launcher + Command{host, "open", "qp", "ping=" + qpn}).output,
                  "done\n");
        EXPECT_TRUE(reports("done")) << report() << server.output();
    }
    void expect_echo(const Command& steps) const {
        SCOPED_TRACE(testing::PrintToString(steps));
        expect_echo(launch() + reporting_host() + steps, launch());
    }

    /// Takes the fabric down, and with it every grant.
    void start_afresh() const { ASSERT_EQ(run(fabric.command("down")).status, 0); }

    fs::path report_file() const { return fabric.scratch() / "report"; }

    ScratchFabric fabric;
    std::string launcher = SOFTHCA_COMMAND;
    std::string host = SCRIPTED_HOST;
};

using Dapl = HostTest;

/// For tests that act as several users.
class RootTest : public HostTest {
protected:
    void SetUp() override {
        if (geteuid() != 0 || run(as(alice) + Command{"true"}).status != 0) {
            GTEST_SKIP() << "needs root, and setpriv";
        }
        install_for_all();
    }

    static Command as(const std::string& user) {
        return {"setpriv", "--reuid", user, "--regid", user, "--clear-groups"};
    }

    static inline const std::string alice = "65534";
    static inline const std::string bob = "65533";
};

}  // namespace softhca::tests
