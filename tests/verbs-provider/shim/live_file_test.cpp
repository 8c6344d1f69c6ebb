// Attributes that change: while they are open, and in the tree that SOFTHCA_SYSFS names.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cwchar>
#include <fstream>
#include <thread>

#include "os/descriptor.hpp"
#include "os/unix_socket.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/shim/launch.hpp"

namespace softhca::tests {
namespace {

using testing::HasSubstr;

constexpr const char* state_file = "/sys/class/infiniband/softhca0/ports/1/state";

/// Reads a text into the buffer, and then goes back to the start.
using Reader = std::function<void(char* text, int size)>;

std::string text_from(const Reader& reader) {
    std::array<char, 32> text{};
    reader(text.data(), text.size() - 1);
    const std::string whole = text.data();
    return whole.substr(0, whole.find('\n'));
}

Reader by_pread(int descriptor) {
    return [=](char* text, int size) { EXPECT_GT(pread(descriptor, text, size, 0), 0); };
}

class OpenAttribute : public testing::Test {
protected:
    ~OpenAttribute() override { set_port(true); }

    static void set_port(bool is_up) {
        const Command mend{SOFTHCA_COMMAND, "fault", "clear"};
        const Command cut{SOFTHCA_COMMAND, "fault", "add", "port-down"};
        const Outcome outcome =
            run(is_up ? mend : cut, {{"SOFTHCA_FABRIC", std::getenv("SOFTHCA_FABRIC")}});
        EXPECT_EQ(outcome.status, 0) << outcome.output;
    }

    /// Each has gone back to the start before the state changes, as perftest does.
    static void expect_fresh(const std::map<std::string, Reader>& readers) {
        for (const bool is_up : {true, false, true, false}) {
            set_port(is_up);
            for (const auto& [name, reader] : readers)
                EXPECT_EQ(text_from(reader), is_up ? "4: ACTIVE" : "1: DOWN") << name;
        }
    }

    os::Descriptor file{open(state_file, O_RDONLY)};
};

TEST_F(OpenAttribute, IsFreshByEveryCallOnADescriptor) {
    const int number = file.get();
    const auto by_read = [](int from) {
        return [from](char* text, int size) {
            EXPECT_EQ(read(from, text, 1), 1);
            EXPECT_GT(read(from, text + 1, size - 1), 0);
            lseek(from, 0, SEEK_SET);
        };
    };
    // The copy gets a number under which another file has been read.
    char byte = 0;
    EXPECT_EQ(read(os::Descriptor(open("/dev/null", O_RDONLY)).get(), &byte, 1), 0);
    const os::Descriptor copy(fcntl(number, F_DUPFD_CLOEXEC, 0));
    const os::Descriptor sink(memfd_create("sink", 0));
    const std::map<std::string, Reader> readers{
        {"read", by_read(number)},
        {"a copy", by_read(copy.get())},
        {"pread", by_pread(number)},
        {"syscall", [=](char* text, int size) { syscall(SYS_pread64, number, text, size, 0L); }},
        {"preadv",
         [=](char* text, int size) {
             const iovec part{text, static_cast<std::size_t>(size)};
             EXPECT_GT(preadv(number, &part, 1, 0), 0);
         }},
        {"sendfile", [&](char* text, int size) {
             off_t start = 0;
             lseek(sink.get(), 0, SEEK_SET);
             sendfile(sink.get(), number, &start, size);
             EXPECT_GT(pread(sink.get(), text, size, 0), 0);
         }}};
    // One at a time, since any of them renews the value for all.
    for (const auto& reader : readers) expect_fresh({reader});
}

TEST_F(OpenAttribute, IsFreshByEveryCallOnAStream) {
    const auto on_stream = [](auto read_text) -> Reader {
        const std::shared_ptr<FILE> stream(std::fopen(state_file, "r"), std::fclose);
        return [=](char* text, int size) {
            EXPECT_TRUE(read_text(stream.get(), text, size));
            std::rewind(stream.get());
        };
    };
    std::ifstream stream(state_file);
    expect_fresh({
        {"fgets", on_stream([](FILE* from, char* to, int size) { return fgets(to, size, from); })},
        {"fread",
         on_stream([](FILE* from, char* to, int size) { return fread(to, 1, size, from); })},
        {"fscanf",
         on_stream([](FILE* from, char* to, int) { return fscanf(from, "%30[^\n]", to); })},
        {"fwscanf",
         on_stream([](FILE* from, char* to, int) { return fwscanf(from, L"%30[^\n]", to); })},
        {"getc", on_stream([](FILE* from, char* to, int size) {
             while (--size > 0 && (*to = static_cast<char>(getc(from))) != '\n') ++to;
             return size > 0;
         })},
        {"ifstream", [&](char* text, int size) { stream.getline(text, size).seekg(0); }},
    });
}

TEST_F(OpenAttribute, IsFreshHoweverItsDescriptorHasCome) {
    // Each gets a number under which another file has been read.
    const auto expect_fresh_from = [](const char* way, const std::function<int()>& get) {
        char byte = 0;
        EXPECT_EQ(read(os::Descriptor(open("/dev/null", O_RDONLY)).get(), &byte, 1), 0);
        const os::Descriptor copy(get());
        expect_fresh({{way, by_pread(copy.get())}});
    };
    expect_fresh_from("/dev/fd", [&] {
        return open(("/dev/fd/" + std::to_string(file.get())).c_str(), O_RDONLY);
    });
    expect_fresh_from("within /dev/fd", [&] {
        const os::Descriptor folder(open("/dev/fd", O_DIRECTORY));
        return openat(folder.get(), std::to_string(file.get()).c_str(), O_RDONLY);
    });
    expect_fresh_from("O_PATH", [&] {
        const os::Descriptor place(open(state_file, O_PATH));
        return open(("/dev/fd/" + std::to_string(place.get())).c_str(), O_RDONLY);
    });
    expect_fresh_from("syscall", [&] { return syscall(SYS_fcntl, file.get(), F_DUPFD, 100); });
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
    const os::Descriptor sender(ends[0]), receiver(ends[1]);
    expect_fresh_from("a socket", [&] {
        std::array<std::uint8_t, 1> byte{};
        os::send_message(sender.get(), byte, file.get());
        std::array<cmsghdr, 2> control{};
        msghdr message{.msg_control = control.data(), .msg_controllen = sizeof control};
        EXPECT_GE(recvmsg(receiver.get(), &message, 0), 0);
        return *reinterpret_cast<int*>(CMSG_DATA(control.data()));
    });
}

TEST_F(OpenAttribute, StaysFreshWhenAChildOfVforkReusesItsNumber) {
    const int number = file.get();
    // NOLINTBEGIN(*.vfork, *.Vfork): as Python's subprocess does
    const pid_t child = vfork();
    if (child == 0) {
        char byte = 0;
        _exit(static_cast<int>(read(dup2(open("/dev/null", O_RDONLY), number), &byte, 1)));
    }
    // NOLINTEND(*.vfork, *.Vfork)
    waitpid(child, nullptr, 0);
    expect_fresh({{"pread", by_pread(number)}});
}

TEST_F(OpenAttribute, CanBeReadWhileTheProgramHasLockedIt) {
    struct flock shared = {.l_type = F_RDLCK};
    ASSERT_EQ(flock(file.get(), LOCK_EX), 0);
    ASSERT_EQ(fcntl(file.get(), F_OFD_SETLK, &shared), 0);
    expect_fresh({{"pread", by_pread(file.get())}});
}

TEST_F(OpenAttribute, KeepsOneValueUntilItIsReadFromTheStart) {
    std::array<char, 32> text{};
    ASSERT_EQ(read(file.get(), text.data(), 2), 2);
    set_port(false);
    ASSERT_EQ(read(file.get(), &text[2], 20), 8);
    EXPECT_STREQ(text.data(), "4: ACTIVE\n");
    EXPECT_EQ(write(file.get(), "x", 1) < 0 ? errno : 0, EBADF);
}

TEST_F(OpenAttribute, IsWholeForThreadsThatShareIt) {
    const auto keep_reading = [&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            std::array<char, 32> text{};
            ASSERT_GT(pread(file.get(), text.data(), text.size() - 1, 0), 0);
            ASSERT_THAT(std::string(text.data()), testing::AnyOf("4: ACTIVE\n", "1: DOWN\n"));
        }
    };
    const std::jthread one(keep_reading);
    const std::jthread other(keep_reading);
    for (const bool is_up : {false, true, false}) set_port(is_up);
}

TEST(UnusedGid, HasAttributesThatCannotBeRead) {
    for (const std::string table : {"types", "ndevs"}) {
        const auto path = "/sys/class/infiniband/softhca0/ports/1/gid_attrs/" + table + "/15";
        const std::shared_ptr<FILE> stream(std::fopen(path.c_str(), "r"), [](FILE* opened) {
            if (opened != nullptr) std::fclose(opened);
        });
        ASSERT_NE(stream, nullptr) << path;
        std::array<char, 32> text{};
        EXPECT_EQ(read(fileno(stream.get()), text.data(), text.size()) < 0 ? errno : 0, EINVAL);
        EXPECT_EQ(std::fgets(text.data(), text.size(), stream.get()), nullptr);
        EXPECT_NE(std::ferror(stream.get()), 0);
    }
}

class LiveScript : public testing::Test {
protected:
    void SetUp() override {
        if (is_sanitized) GTEST_SKIP() << "stock programs cannot load a sanitized provider";
    }

    /// What the script prints. $P is the port's folder, and $T the same within SOFTHCA_SYSFS.
    /// `raw` reads as a program does that bypasses libc, and `shows FILE TEXT` waits for that.
    static std::string output_of(const std::string& script, Command options = {}) {
        options.insert(options.end(), {"--", "bash", "-c", R"sh(
            P=/sys/class/infiniband/softhca0/ports/1 T=$SOFTHCA_SYSFS${P#/sys}
            raw() { LD_PRELOAD= cat "$@"; }
            shows() { until [ "$(raw "$1")" = "$2" ]; do sleep 0.05; done; echo "$2"; }
            softhca() { "$COMMAND" "$@"; }
            : "${SOFTHCA_SYSFS:?}"
            )sh" + script});
        return launch(options, {{"COMMAND", SOFTHCA_COMMAND}, {"LC_ALL", "C"}}).output;
    }

    /// Sends a message each way over rdma_cm, for which no TCP port is needed.
    static constexpr const char* traffic = R"sh(
        ucmatose -c 1 -C 1 > /dev/null & server=$!
        until ucmatose -c 1 -C 1 -s 127.0.0.1 > /dev/null 2>&1; do sleep 0.05; done
        wait $server
        )sh";
    static bool has_program(const std::string& name) {
        return run({"sh", "-c", "command -v " + name}).status == 0;
    }
};

TEST_F(LiveScript, AnInheritedAttributeIsFreshAndSharesItsPosition) {
    EXPECT_EQ(output_of(R"sh(
        exec 3< $P/state
        softhca fault add port-down > /dev/null
        cat <&3; cat <&3)sh"),
              "1: DOWN\n");
}

TEST_F(LiveScript, AnOpenAttributeFailsOnceItsFabricHasGone) {
    EXPECT_THAT(output_of("exec 3< $P/state; softhca down; read -ru 3 || echo failed"),
                testing::EndsWith("No such device\nfailed\n"));
}

TEST_F(LiveScript, AnAttributeCanBeCopied) {
    EXPECT_EQ(output_of("cp $P/counters/symbol_error /dev/stdout | cat"), "0\n");
}

TEST_F(LiveScript, AnotherFabricsTreeKeepsItsOwnValues) {
    EXPECT_EQ(output_of(R"sh(
        softhca fault add port-down > /dev/null
        shows $T/state '1: DOWN'
        softhca run --fabric new -- cat $T/state $P/state)sh"),
              "1: DOWN\n1: DOWN\n4: ACTIVE\n");
}

TEST_F(LiveScript, TheTreeFollowsTheCountersAndRestsWhenTheyDo) {
    if (!has_program("ucmatose")) GTEST_SKIP() << "needs rdmacm-utils";
    EXPECT_THAT(output_of(std::string(traffic) + R"sh(
        count=counters/port_xmit_packets
        shows $T/$count "$(cat $P/$count)"
        softhca run --name other -- \
            sh -c 'LD_PRELOAD= cat $SOFTHCA_SYSFS/class/infiniband/other/ports/1/$0' $count
        before=$(stat -c '%i %y' $T/$count)
        softhca fault add port-down > /dev/null; shows $T/state '1: DOWN'
        softhca fault clear > /dev/null; shows $T/state '4: ACTIVE'
        [ "$(stat -c '%i %y' $T/$count)" = "$before" ] && echo untouched)sh"),
                testing::MatchesRegex("[1-9]\n[1-9]\n1: DOWN\n4: ACTIVE\nuntouched\n"));
}

TEST_F(LiveScript, TheTreeShowsAnInfinibandPortsLidFromTheStart) {
    EXPECT_THAT(output_of("raw $T/lid $T/state", {"--link-layer", "infiniband"}),
                testing::MatchesRegex("0x[1-9]\n4: ACTIVE\n"));
}

TEST(SysfsVariable, IsSetByEnvAndTest) {
    const ScratchFabric fabric;
    EXPECT_THAT(run(fabric.command("env")).output,
                HasSubstr("export SOFTHCA_SYSFS='" + fabric.folder().native()));
    const auto* check = "LD_PRELOAD= env test -d \"${SOFTHCA_SYSFS:?}/class/infiniband/softhca0\"";
    EXPECT_EQ(run({SOFTHCA_COMMAND, "test", "--", "sh", "-c", check}).status, 0);
}

}  // namespace
}  // namespace softhca::tests
