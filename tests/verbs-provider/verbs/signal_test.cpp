// Signal handlers that use verbs, exit or fork, whatever call they interrupt.
#include <malloc.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

/// Keeps its thread inside the provider nearly all the time.
struct BusyConnection {
    void work() const {
        pair.a.perform({IBV_WR_RDMA_WRITE, {buffer.part(0, 32768)}, buffer.remote(32768)});
        ibv_dereg_mr(ibv_reg_mr(device.pd.get(), const_cast<BusyConnection*>(this), 1, 0));
    }

    Device device;
    Buffer buffer{device, 65536};
    Pair pair{device};
};

BusyConnection* interrupted_connection;
std::atomic<int> handler_runs;

void raise_alarm_in(long microseconds) {
    const itimerval timer{{}, {0, microseconds}};
    setitimer(ITIMER_REAL, &timer, nullptr);
}

/// Runs a busy process until `handler`, installed by `install`, ends it. Returns its exit status.
int status_after(void (*handler)(int), sighandler_t (*install)(int, sighandler_t), long delay) {
    return Peer([&](const SideChannel&) {
               interrupted_connection = new BusyConnection;
               interrupted_connection->work();
               install(SIGALRM, handler);
               raise_alarm_in(delay);
               for (;;) interrupted_connection->work();
           })
        .wait();
}

class SignalHandler : public ::testing::Test {
protected:
    void SetUp() override {
#ifdef SOFTHCA_SANITIZED
        GTEST_SKIP() << "a sanitizer runs handlers when it likes, and forbids malloc in them";
#endif
    }
};

TEST_F(SignalHandler, MayDestroyTheObjectsInUseAndExit) {
    const auto clean_up = [](int) {
        BusyConnection& all = *interrupted_connection;
        const bool is_done = ibv_destroy_qp(all.pair.a.qp.get()) == 0 &&
                             ibv_dereg_mr(all.buffer.mr.get()) == 0 &&
                             ibv_close_device(all.device.context.get()) == 0;
        std::exit(is_done ? 42 : 1);
    };
    // The second resets the handler as it runs, and does not block the signal.
    for (const auto install : {signal, sysv_signal}) {
        for (long delay = 1000; delay < 1500; delay += 101)
            EXPECT_EQ(status_after(clean_up, install, delay), 42);
    }
}

TEST_F(SignalHandler, ForAnAbortThatAnotherProcessSendsMayCleanUp) {
    for (int round = 0; round < 4; ++round) {
        Peer busy([](const SideChannel& test) {
            interrupted_connection = new BusyConnection;
            signal(SIGABRT,
                   [](int) { _exit(42 + ibv_dereg_mr(interrupted_connection->buffer.mr.get())); });
            for (test.tell(getpid());;) interrupted_connection->work();
        });
        const auto pid = busy.hear<pid_t>();
        usleep(2000);
        kill(pid, SIGABRT);
        EXPECT_EQ(busy.wait(), 42);
    }
}

TEST_F(SignalHandler, MayFork) {
    const auto fork_once = [](int) {
        const pid_t child = fork();
        int status = 0;
        _exit(child == 0 ? 42 : waitpid(child, &status, 0) == child ? WEXITSTATUS(status) : 1);
    };
    for (long delay = 1000; delay < 1500; delay += 101)
        EXPECT_EQ(status_after(fork_once, signal, delay), 42);
}

TEST_F(SignalHandler, GetsEveryQueuedSignalInOrderAndMayCallVerbs) {
    BusyConnection connection;
    interrupted_connection = &connection;
    struct sigaction action {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t* info, void*) {
        interrupted_connection->pair.a.query();
        if (info->si_value.sival_int == handler_runs + 1 && info->si_errno == 0) ++handler_runs;
    };
    sigaction(SIGRTMIN, &action, nullptr);
    std::atomic<bool> has_sent = false;
    const std::jthread sender([&, worker = pthread_self()] {
        for (int value = 1; value <= 200; ++value) {
            pthread_sigqueue(worker, SIGRTMIN, {value});
            if (value % 4 == 0) usleep(50);
        }
        has_sent = true;
    });
    while (!has_sent) connection.work();
    connection.work();
    sched_yield();
    EXPECT_EQ(handler_runs, 200);
}

TEST_F(SignalHandler, RunsWhileADestroyWaitsForAnAcknowledgement) {
    const Device device;
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    static ibv_cq* cq;
    {
        Pair pair(device, {.channel = channel.get()});
        ibv_req_notify_cq(pair.a.cq, 0);
        pair.a.post({.opcode = IBV_WR_RDMA_WRITE});
        void* context = nullptr;
        ASSERT_EQ(ibv_get_cq_event(channel.get(), &cq, &context), 0);
        std::ignore = pair.a.own_cq.release();
    }
    signal(SIGALRM, [](int) { ++handler_runs; });
    const std::jthread acknowledger([waiter = pthread_self()] {
        for (; handler_runs < 20; usleep(1000)) pthread_kill(waiter, SIGALRM);
        ibv_ack_cq_events(cq, 1);
    });
    EXPECT_EQ(ibv_destroy_cq(cq), 0);
}

TEST_F(SignalHandler, StopsAThreadThatWaitsInFreeForAnotherThatIsStopped) {
    // A garbage collector stops all threads like this, wherever they are.
    mallopt(M_ARENA_MAX, 1);
    const BusyConnection connection;
    static std::atomic<bool> is_stopping;
    signal(SIGUSR1, [](int) {
        for (++handler_runs; is_stopping;) sched_yield();
        --handler_runs;
    });
    const auto churn = [](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            void* volatile block = std::malloc(8192);
            std::free(block);
        }
    };
    std::array threads{std::jthread(churn), std::jthread(churn), std::jthread(churn)};
    for (int round = 0; round < 100; ++round, usleep(200)) {
        is_stopping = true;
        for (std::jthread& thread : threads) pthread_kill(thread.native_handle(), SIGUSR1);
        while (handler_runs < std::ssize(threads)) sched_yield();
        is_stopping = false;
        while (handler_runs > 0) sched_yield();
    }
    connection.work();
}

TEST_F(SignalHandler, ThatAChildOfVforkInstallsIsNotTheParents) {
    signal(SIGUSR1, [](int) { handler_runs = 1; });
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    if (vfork() == 0) {
        signal(SIGUSR1, [](int) { handler_runs = 2; });
        _exit(0);
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    raise(SIGUSR1);
    EXPECT_EQ(handler_runs, 1);
}

TEST(SignalAction, ReadsBackAsItWasSet) {
    const sighandler_t plain = [](int) {};
    struct sigaction with_info {};
    with_info.sa_flags = SA_SIGINFO | SA_ONSTACK;
    with_info.sa_sigaction = [](int, siginfo_t*, void*) {};
    struct sigaction former {};

    EXPECT_EQ(signal(SIGUSR1, plain), SIG_DFL);
    EXPECT_EQ(signal(SIGUSR1, plain), plain);
    ASSERT_EQ(sigaction(SIGUSR1, &with_info, &former), 0);
    EXPECT_EQ(former.sa_handler, plain);
    EXPECT_EQ(former.sa_flags & SA_SIGINFO, 0);
    ASSERT_EQ(sigaction(SIGUSR1, nullptr, &former), 0);
    EXPECT_EQ(former.sa_sigaction, with_info.sa_sigaction);
    EXPECT_EQ(former.sa_flags & with_info.sa_flags, with_info.sa_flags);
    EXPECT_EQ(sigaction(SIGKILL, &with_info, nullptr), -1);
}

}  // namespace
}  // namespace softhca::tests
