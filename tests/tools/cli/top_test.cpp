// `softhca top` and `softhca stats --prometheus`, and odd names in every format.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>

#include "fabric/ipc/subnet.hpp"
#include "tests/tools/cli/fake_process.hpp"

namespace softhca::tests {
namespace {

using fabric::Counter;

class PseudoTerminal {
public:
    PseudoTerminal() : master_(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)) {
        os::check(unlockpt(master_.get()), "cannot open a terminal");
    }

    /// Returns `command`, changed to use this terminal as its standard input and output.
    Command around(Command command) const {
        command.insert(command.begin(),
                       {"sh", "-c", R"(exec "$@" <"$0" >"$0")", ptsname(master_.get())});
        return command;
    }

    void resize(unsigned short columns, unsigned short lines) const {
        const winsize size{lines, columns};
        ioctl(master_.get(), TIOCSWINSZ, &size);
    }

    bool type(char key) const { return write(master_.get(), &key, 1) == 1; }

    bool echoes() const {
        termios settings{};
        tcgetattr(master_.get(), &settings);
        return (settings.c_lflag & ECHO) != 0;
    }

    /// Whether `text` appears after the text that the previous call found.
    bool shows(std::string_view text) {
        return eventually([&] {
            for (char byte = 0; !seen_.ends_with(text) && read(master_.get(), &byte, 1) == 1;) {
                seen_ += byte;
            }
            return seen_.ends_with(text);
        });
    }

private:
    os::Descriptor master_;
    std::string seen_;
};

using Top = FabricTest;

TEST_F(Top, PrintsOneFrameToAPipeWithTheBusiestFirst) {
    ASSERT_EQ(softhca("fault", {"add", "port-down,adapter=127.0.0.2", "--quiet"}).status, 0);
    FakeProcess idle(fabric, "127.0.0.2", "idle");
    FakeProcess busy(fabric, "127.0.0.3", "busy");
    fabric::QpRecord& qp = busy.add_qp();
    connect_qps(qp, idle.add_qp());
    qp.counters[Counter::retransmitted_packets] = 12345;

    Process top(fabric.command("top", {"--interval", "300ms"}));
    while (!top.wait(std::chrono::milliseconds(1))) add(qp.counters, Counter::sent_bytes, 4096);
    const std::string frame = top.output();
    EXPECT_EQ(top.wait(), 0);
    expect_parts(frame, {"Ethernet, 2 adapters, 2 processes, 2 QPs", "127.0.0.3 softhca0    ACTIVE",
                         "127.0.0.2 softhca0    DOWN", "RTS     127.0.0.2 0x", "b/s", "12.3k"});
    EXPECT_LT(frame.find("busy"), frame.find("idle"));
    EXPECT_EQ(frame.find('\x1b'), std::string::npos);
}

TEST_F(Top, FollowsTheTerminalsSizeAndGivesItBack) {
    constexpr std::string_view normal_screen = "\x1b[?1049l";
    FakeProcess fake(fabric, "127.0.0.2", "many");
    for (int i = 0; i < 20; ++i) fake.add_qp();
    PseudoTerminal terminal;
    terminal.resize(100, 10);
    Process top(terminal.around(fabric.command("top", {"--interval", "60min"})));
    EXPECT_TRUE(terminal.shows("15 more QPs"));
    EXPECT_FALSE(terminal.echoes());

    terminal.resize(40, 8);
    top.signal(SIGWINCH);
    EXPECT_TRUE(terminal.shows("17 more QPs"));

    top.signal(SIGTSTP);
    EXPECT_TRUE(terminal.shows(normal_screen));
    EXPECT_TRUE(eventually([&] { return terminal.echoes(); }));
    EXPECT_TRUE(eventually([&] {
        top.signal(SIGCONT);
        return !terminal.echoes();
    }));

    EXPECT_TRUE(terminal.type('q'));
    EXPECT_TRUE(terminal.shows(normal_screen));
    EXPECT_EQ(top.wait(), 0);
    EXPECT_TRUE(terminal.echoes());
}

TEST_F(Top, RefusesABadIntervalAndMakesNoFabric) {
    for (const char* interval : {"0s", "soon"}) {
        const Outcome refused = softhca("top", {"--interval", interval});
        EXPECT_EQ(refused.status, 2);
        expect_parts(refused.output, {"--interval"});
    }
    expect_parts(softhca("top", {"--interval", "10ms"}).output, {"No adapter is in use"});
    EXPECT_EQ(softhca("stats", {"--prometheus"}).output, "");
    EXPECT_FALSE(fs::exists(fabric.folder()));
}

using Prometheus = FabricTest;

TEST_F(Prometheus, HasACounterForEachAdapterProcessAndQp) {
    FakeProcess fake(fabric, "127.0.0.2", "server");
    fabric::QpRecord& qp = fake.add_qp();
    qp.counters[Counter::sent_bytes] = 1000;
    fake.add_qp().counters[Counter::sent_bytes] = 24;

    const std::string adapter = R"({adapter="127.0.0.2",guid="0200:0000:7f00:0002")";
    const std::string process =
        os::text(adapter, R"(,process="server",pid=")", getpid(), R"(",member="1")");
    expect_parts(
        softhca("stats", {"--prometheus"}).output,
        {"\n# HELP softhca_adapter_tx_bytes_total ",
         "\n# TYPE softhca_adapter_tx_bytes_total counter\n"
         "softhca_adapter_tx_bytes_total" +
             adapter + "} 1024\n",
         "\nsofthca_process_tx_bytes_total" + process + "} 1024\n",
         os::text("\nsofthca_qp_tx_bytes_total", process, ",qp=\"", os::Hex{qp.qpn}, "\"} 1000\n"),
         R"(type="RC",state="RTS"} 1)"});
    EXPECT_EQ(softhca("stats", {"--prometheus", "--json"}).status, 2);
}

using OddNames = FabricTest;

TEST_F(OddNames, StayTextInEveryFormat) {
    const FakeProcess fake(fabric, "127.0.0.2", odd_name, "infiniband");
    fabric::SubnetState subnet = *fabric::read_subnet(fake.state_folder());
    subnet.nodes[1].description = fabric::FixedText<64>::of(os::text("node ", odd_name));

    struct Case {
        Command words;
        std::string_view spelled;
        bool has_description;
    };
    constexpr std::string_view in_json = R"(a\"\\\n\u001b[2J\u009b�<{|&lt; é)";
    for (const auto& [words, spelled, has_description] : {
             Case{{"top", "--interval", "10ms"}, odd_name_escaped, false},
             Case{{"stats"}, in_json, false}, Case{{"stats", "--json"}, in_json, false},
             Case{{"stats", "--prometheus"}, R"(a\"\\\n\\x1b[2J\\u009b\\xff<{|&lt; é)", true},
             Case{{"map"}, odd_name_escaped, true}, Case{{"map", "--json"}, in_json, true},
             Case{{"map", "--dot"}, R"(a\"\\\\\\n\\x1b[2J\\u009b\\xff<{|&amp;lt; é)", true},
             Case{{"fault", "clear"}, odd_name_escaped, false},  // which it never applies
         }) {
        fabric::write_subnet(fake.state_folder(), subnet);
        const std::string output = softhca(words[0], {words.begin() + 1, words.end()}).output;
        expect_parts(output, {spelled, has_description ? os::text("node ", spelled) : ""});
        EXPECT_EQ(output.find_first_of("\x1b\x9b\xff"), std::string::npos) << output;
    }
}

}  // namespace
}  // namespace softhca::tests
