// What tcpdump and Wireshark make of a capture.

#include <algorithm>

#include "tests/support/capture_file.hpp"
#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class CaptureReaders : public FabricTest {
protected:
    using Lines = std::vector<std::string>;

    static bool is_installed(const std::string& program) {
        return run({"sh", "-c", "command -v " + program}).status == 0;
    }

    /// Runs a command on a fabric of its own, and returns what it has printed.
    std::string capture(Command words) const {
        words.insert(words.begin(), {SOFTHCA_COMMAND, "test", "--capture", file});
        const Outcome outcome = run(words);
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        return outcome.output;
    }

    /// A client and a server that meet through rdma_cm, each on an adapter of its own.
    static constexpr const char* two_adapters = R"(
        "$0" run --address 127.0.0.2 -- ucmatose -C 1 -S 100 -b 127.0.0.2 &
        until "$0" run --address 127.0.0.3 -- ucmatose -C 1 -S 100 -s 127.0.0.2; do
            kill -0 $! || exit
        done
        wait $!)";

    void start_from(const std::string& stored) const {
        fs::copy_file(fs::path(SOFTHCA_TESTS_DIR) / "tools/cli/captures" / stored, file);
        fs::permissions(file, fs::perms::owner_write, fs::perm_options::add);
    }

    /// Returns the lines that a reader prints for the file, without its standard error.
    Lines lines_of(Command reader) const {
        const fs::path printed = fabric.scratch() / "printed";
        reader.insert(reader.begin() + 1, {"-n", "-r", file});
        reader.insert(reader.begin(), {"sh", "-c", R"("$@" > "$0")", printed});
        // Keep the user's own Wireshark preferences out of the test.
        const Outcome outcome = run(reader, {{"WIRESHARK_CONFIG_DIR", fabric.scratch()}});
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        std::ifstream text(printed);
        Lines lines;
        for (std::string line; std::getline(text, line);) {
            if (!line.starts_with('\t')) lines.push_back(line);  // else it is part of a hex dump
        }
        return lines;
    }

    fs::path file = fabric.scratch() / "frames.pcapng";
};

class Tcpdump : public CaptureReaders {
protected:
    void SetUp() override {
        if (!is_installed("tcpdump")) GTEST_SKIP() << "tcpdump is not installed";
    }
    void expect_every_frame() const {
        EXPECT_THAT(lines_of({"tcpdump"}), SizeIs(frames_in(file).size()));
    }
};

TEST_F(Tcpdump, ReadsRunsThatWereAddedOneAfterAnother) {
    capture({"true"});
    EXPECT_THAT(lines_of({"tcpdump"}), IsEmpty());
    capture({RECONNECT_EXAMPLE});
    capture({"--capture-headers", RECONNECT_EXAMPLE});
    capture({"--link-layer", "infiniband", "true"});
    expect_every_frame();
    const Lines sends = lines_of({"tcpdump", "udp dst port 4791 and udp[8] == 4"});
    EXPECT_GE(sends.size(), 200);
    EXPECT_THAT(sends, Each(EndsWith("> 127.0.0.1.4791: UDP, length 48")));
}

TEST_F(Tcpdump, ReadsSeveralProcessesOnSeveralAdapters) {
    if (is_sanitized) GTEST_SKIP() << "ucmatose cannot load a sanitized provider";
    capture({"sh", "-c", two_adapters, SOFTHCA_COMMAND});
    expect_every_frame();
    for (const char* host : {"127.0.0.2", "127.0.0.3"})
        EXPECT_THAT(lines_of({"tcpdump", "src", host}), Not(IsEmpty()));
    EXPECT_THAT(lines_of({"tcpdump"}), Each(HasSubstr(".4791: UDP, length ")));
}

TEST_F(Tcpdump, ListsInfinibandFrames) {
    if (is_sanitized) GTEST_SKIP() << "ucmatose cannot load a sanitized provider";
    for (const char* extent : {"--capture-headers", "--quiet"})
        capture({"--link-layer", "ib", extent, "sh", "-c", two_adapters, SOFTHCA_COMMAND});
    EXPECT_THAT(frames_in(file), Not(IsEmpty()));
    expect_every_frame();
}

TEST_F(Tcpdump, ReadsACaptureOfRelease010OnceItIsAddedTo) {
    start_from("roce.pcapng");
    const std::vector<CapturedFrame> old = frames_in(file);
    capture({RECONNECT_EXAMPLE});
    std::vector<CapturedFrame> all = frames_in(file);
    EXPECT_GE(all.size(), old.size() + 200);
    all.resize(old.size());
    EXPECT_EQ(all, old);
    expect_every_frame();
}

TEST_F(Tcpdump, ListsAnInfinibandCaptureOfRelease010OnceItIsNamed) {
    start_from("infiniband.pcapng");
    const std::vector<CapturedFrame> old = frames_in(file);
    capture({"true"});
    EXPECT_EQ(frames_in(file), old);
    EXPECT_THAT(lines_of({"tcpdump"}), SizeIs(6));
}

TEST_F(CaptureReaders, AreWarnedOfAFileWithBothLinkLayers) {
    start_from("infiniband.pcapng");
    EXPECT_THAT(capture({RECONNECT_EXAMPLE}), HasSubstr("both RoCE and InfiniBand frames"));
}

TEST_F(CaptureReaders, FindNoDataAmongTheHeadersButTheTrueLengths) {
    capture({"--capture-headers", "--fault", "corrupt,nth=1", RECONNECT_EXAMPLE});
    for (const CapturedFrame& frame : frames_in(file)) {
        const bool is_send = frame.byte(0) == 4;
        EXPECT_EQ(frame.bytes.size(), is_send ? 40 : 48);
        EXPECT_EQ(frame.whole_size, is_send ? 76 : 48);
    }
}

// Wireshark 4.0 calls an RC send of under 13 bytes malformed RPC over RDMA. It takes a payload
// whose third and fourth bytes are zero for an EtherType and its packet.
TEST_F(CaptureReaders, FindNoMessageOfTheExampleThatLooksLikeAnotherProtocol) {
    capture({RECONNECT_EXAMPLE});
    for (const CapturedFrame& frame : frames_in(file)) {
        if (frame.byte(0) != 4) continue;
        const std::string payload = frame.bytes.substr(40, frame.bytes.size() - 44);
        ASSERT_GE(payload.size(), 16);
        EXPECT_NE(payload.substr(2, 2), std::string(2, 0));
    }
}

class Wireshark : public CaptureReaders {
protected:
    void SetUp() override {
        if (!is_installed("tshark")) GTEST_SKIP() << "tshark is not installed";
    }
    Lines column(const std::string& field, const std::string& filter = "frame") const {
        return lines_of({"tshark", "-Y", filter, "-T", "fields", "-e", field});
    }
};

TEST_F(Wireshark, DecodesTheGuidesExample) {
    capture({"--fault", "drop,nth=2", "--fault", "qp-error,qp-index=2,nth=40,count=1",
             RECONNECT_EXAMPLE, "--fixed"});
    EXPECT_THAT(column("_ws.col.Info"),
                Each(AllOf(StartsWith("RC "), Not(HasSubstr("Malformed")))));
    EXPECT_THAT(column("frame.comment", "frame.comment"), Contains("fault: drop,nth=2"));
}

TEST_F(Wireshark, DecodesBothLinkLayersInACaptureOfRelease010ThatWasAddedTo) {
    start_from("infiniband.pcapng");
    capture({RECONNECT_EXAMPLE});
    EXPECT_THAT(column("frame.number", "infiniband.lrh"), SizeIs(6));
    EXPECT_THAT(column("frame.number", "infiniband.bth"), SizeIs(frames_in(file).size()));
}

TEST_F(Wireshark, FindsConnectionManagementAndTrueLengthsAmongHeaders) {
    if (is_sanitized) GTEST_SKIP() << "ucmatose cannot load a sanitized provider";
    for (const auto& [layer, length] : {std::pair{"ethernet", "144"}, {"infiniband", "126"}}) {
        fs::remove(file);
        capture({"--link-layer", layer, "--capture-headers", "sh", "-c", two_adapters,
                 SOFTHCA_COMMAND});
        EXPECT_THAT(column("_ws.col.Info"), Contains(HasSubstr("CM: ReadyToUse")));
        EXPECT_THAT(column("frame.len", "infiniband.bth.opcode == 4 && frame.cap_len < 50"),
                    AllOf(Not(IsEmpty()), Each(std::string(length))));
    }
}

}  // namespace
}  // namespace softhca::tests
