// Whatever standard error is, a message neither ends the program nor holds it up.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "os/error.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

/// Returns the other end.
int become_pipe(int descriptor) {
    std::array<int, 2> ends{};
    os::check(pipe(ends.data()), "pipe");
    dup2(ends[1], descriptor);
    return ends[0];
}

int become_socket(int descriptor) {
    std::array<int, 2> ends{};
    os::check(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "socketpair");
    dup2(ends[1], descriptor);
    return ends[0];
}

int become_terminal(int descriptor) {
    const int master = os::check(posix_openpt(O_RDWR | O_NOCTTY), "posix_openpt");
    unlockpt(master);
    dup2(os::check(open(ptsname(master), O_RDWR | O_NOCTTY), "opening a terminal"), descriptor);
    return master;
}

void fill_up(int descriptor) {
    const std::string line = std::string(255, '.') + '\n';
    fcntl(descriptor, F_SETFL, O_NONBLOCK);
    while (write(descriptor, line.data(), line.size()) > 0) continue;
    fcntl(descriptor, F_SETFL, 0);
}

/// Returns in a child, whose process group is in the background and may not write.
void enter_background_of_terminal(int descriptor) {
    become_terminal(descriptor);
    setsid();
    os::check(ioctl(descriptor, TIOCSCTTY, 0), "taking the terminal");
    termios modes{};
    tcgetattr(descriptor, &modes);
    modes.c_lflag |= TOSTOP;
    tcsetattr(descriptor, TCSANOW, &modes);
    const pid_t child = fork();
    if (child == 0) return static_cast<void>(setpgid(0, 0));
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    if (WIFSTOPPED(status)) kill(child, SIGKILL);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

void become_file_at_size_limit(int descriptor) {
    constexpr rlim_t size = 1 << 24;
    dup2(memfd_create("output", 0), descriptor);
    lseek(descriptor, size - 10, SEEK_SET);
    const rlimit limit{size, size};
    setrlimit(RLIMIT_FSIZE, &limit);
}

struct TxQueue {
    const char* name;
    void (*become)(int descriptor);
};

template <auto become>
void abandoned(int descriptor) {
    close(become(descriptor));
}

template <auto become>
void filled(int descriptor) {
    become(descriptor);
    fill_up(descriptor);
}

constexpr auto outlets = std::to_array<TxQueue>({
    {"a pipe with no reader", abandoned<become_pipe>},
    {"a full pipe", filled<become_pipe>},
    {"a socket with no peer", abandoned<become_socket>},
    {"a full socket", filled<become_socket>},
    {"a terminal that has hung up", abandoned<become_terminal>},
    {"a full terminal", filled<become_terminal>},
    {"a stopped terminal",
     [](int descriptor) {
         become_terminal(descriptor);
         tcflow(descriptor, TCOOFF);
     }},
    {"a terminal from the background", enter_background_of_terminal},
    {"a file at the size limit", become_file_at_size_limit},
    {"closed", [](int descriptor) { close(descriptor); }},
});

class StandardError : public VerbsTest {
protected:
    void provoke_message() const {
        EXPECT_EQ(error_of(ibv_create_cq(device.context.get(), 0, nullptr, nullptr, 0)), EINVAL);
    }
};

TEST_F(StandardError, OfAnyKindCausesNoSignalAndNoHang) {
    for (const TxQueue& outlet : outlets) {
        Peer program([&](const SideChannel&) {
            outlet.become(STDERR_FILENO);
            alarm(default_limit.count());
            provoke_message();
            provoke_message();
        });
        EXPECT_EQ(program.wait(), 0) << outlet.name;
    }
}

TEST_F(StandardError, LeavesTheProgramsSignalsAsTheyWere) {
    Peer program([&](const SideChannel&) {
        abandoned<become_pipe>(STDERR_FILENO);
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGPIPE);
        pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        const auto is_pending = [&] {
            return sigpending(&signals) == 0 && sigismember(&signals, SIGPIPE) == 1;
        };
        provoke_message();
        EXPECT_FALSE(is_pending());
        raise(SIGPIPE);
        provoke_message();
        EXPECT_TRUE(is_pending());
        pthread_sigmask(SIG_BLOCK, nullptr, &signals);
        EXPECT_FALSE(sigismember(&signals, SIGXFSZ));
    });
    EXPECT_EQ(program.wait(), 0);
}

TEST_F(StandardError, SaysThatMessagesWereLostOnceItHasRoomAgain) {
    for (const auto become : {become_pipe, become_socket, become_terminal}) {
        Peer program([&](const SideChannel&) {
            const int reader = become(STDERR_FILENO);
            become == become_terminal ? void(tcflow(STDERR_FILENO, TCOOFF))
                                      : fill_up(STDERR_FILENO);
            provoke_message();
            std::string text;
            const auto read_all = [&] {
                std::array<char, 4096> part{};
                while (is_readable(reader))
                    text.append(part.data(), read(reader, part.data(), part.size()));
                return text.find("ibv_create_cq") != std::string::npos;
            };
            tcflow(STDERR_FILENO, TCOON);
            EXPECT_FALSE(read_all());
            text.clear();
            provoke_message();
            EXPECT_TRUE(eventually(read_all));
            EXPECT_THAT(text, HasSubstr("messages were lost"));
        });
        EXPECT_EQ(program.wait(), 0);
    }
}

TEST_F(StandardError, OfAnyKindLetsAFindingEndTheProgramWithItsStatus) {
    if (rerun_with({"--strict"})) return;
    std::vector<std::unique_ptr<Peer>> programs;  // all at once, since some wait for a reader
    for (const TxQueue& outlet : outlets) {
        for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
            programs.push_back(std::make_unique<Peer>([&](const SideChannel&) {
                outlet.become(descriptor);
                alarm(default_limit.count());
                std::fputs("so far, and not yet flushed", stdout);
                Qp(device).try_receive();
            }));
        }
    }
    for (std::size_t i = 0; i < programs.size(); ++i)
        EXPECT_EQ(programs[i]->wait(), 86) << outlets[i / 2].name << " as " << i % 2 + 1;
}

}  // namespace
}  // namespace softhca::tests
