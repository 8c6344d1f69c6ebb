// What servers do to their own process.

#include <fcntl.h>
#include <grp.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <vector>

#include "tests/verbs-provider/servers/programs/steps.hpp"

namespace softhca::tests::host {
namespace {

constexpr int usual_descriptor_limit = 1024;
constexpr uid_t same_user = -1;

auto becoming(int (*change)(uid_t)) {
    return [change](const std::string& user) {
        must(setgroups(0, nullptr), "setgroups");
        must(setgid(std::stoi(user)), "setgid");
        must(change(std::stoi(user)), "changing the user");
    };
}

/// Nobody can kill a daemon through its process group, so it sets its own end.
void limit_life() {
    constexpr unsigned seconds = 60;
    alarm(seconds);
}

void leave_parent() {
    if (os::check(fork(), "fork") != 0) _exit(EXIT_SUCCESS);
}

void redirect_standard_streams(const std::string&) {
    const int null = os::check(open("/dev/null", O_RDWR), "open");
    for (const int stream : {0, 1, 2}) os::check(dup2(null, stream), "dup2");
}

void pause_until_signalled(const std::string& label) {
    sigset_t go_on;
    sigemptyset(&go_on);
    sigaddset(&go_on, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &go_on, nullptr);
    say("paused " + label);
    int number = 0;
    sigwait(&go_on, &number);
}

std::vector<int> taken_numbers;

/// Puts a file of the program's at as many numbers as it can have, bar a few to work with.
void take_numbers(const std::string& path) {
    constexpr int first = 32;
    const int file = os::check(open(path.c_str(), O_RDWR | O_CREAT, 0600), "open");
    taken_numbers.push_back(file);
    for (int number = 0; number < first / 2; ++number) taken_numbers.push_back(dup(file));
    for (int number = first; number < usual_descriptor_limit; ++number) {
        if (dup2(file, number) == number) {
            taken_numbers.push_back(number);
        } else if (errno != EBUSY) {
            os::check(-1, "dup2");
        }
    }
}

void check_numbers(const std::string&) {
    for (const int number : taken_numbers) {
        struct stat status {};
        must(fstat(number, &status), "a descriptor of the program's");
        if (!S_ISREG(status.st_mode) || status.st_size != 0) {
            throw os::Error(EIO, "descriptor ", number, " has been replaced or written to");
        }
    }
}

/// Each call must also do its job, on either side of the provider's descriptors.
auto closing(void (*close_all)()) {
    return [close_all](const std::string&) {
        const int low = os::check(open("/dev/null", O_RDONLY), "open");
        const int high = os::check(dup2(low, usual_descriptor_limit - 1), "dup2");
        close_all();
        for (const int number : {0, 1, 2, low, high}) {
            if (fcntl(number, F_GETFD) >= 0) throw os::Error(EIO, number, " is still open");
        }
    };
}

void close_in_a_loop() {
    for (int number = 0; number < usual_descriptor_limit; ++number) {
        if (number != listening_descriptor()) close(number);
    }
}

std::string numeric(const sockaddr* address) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(address, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    return text.data();
}

void list_interfaces(const std::string&) {
    ifaddrs* list = nullptr;
    must(getifaddrs(&list), "getifaddrs");
    const Owned<ifaddrs, freeifaddrs> owner(list);
    for (; list != nullptr; list = list->ifa_next) {
        if (list->ifa_netmask == nullptr) continue;
        say(os::text(list->ifa_name, ' ', numeric(list->ifa_addr), '/', numeric(list->ifa_netmask),
                     (list->ifa_flags & IFF_LOOPBACK) != 0 ? " loopback" : ""));
    }
}

}  // namespace

Steps process_steps() {
    return {
        {"setuid", becoming(setuid)},
        {"seteuid", becoming(seteuid)},
        {"setreuid", becoming([](uid_t user) { return setreuid(same_user, user); })},
        {"setresuid", becoming([](uid_t user) { return setresuid(user, user, user); })},
        {"close", closing(close_in_a_loop)},
        {"close_range", closing([] { must(close_range(0, UINT_MAX, 0), "close_range"); })},
        {"closefrom", closing([] { closefrom(0); })},
        {"redirect", redirect_standard_streams},
        {"take_numbers", take_numbers},
        {"check_numbers", check_numbers},
        {"daemon",
         [](const std::string&) {
             must(daemon(0, 0), "daemon");
             limit_life();
         }},
        {"fork_twice",
         [](const std::string&) {
             leave_parent();
             os::check(setsid(), "setsid");
             leave_parent();
             limit_life();
         }},
        {"interfaces", list_interfaces},
        {"pause", pause_until_signalled},
    };
}

}  // namespace softhca::tests::host
