// DPDK expects to own its process. The linker's --wrap (see CMakeLists.txt) sends here those of its
// calls that would disturb the application. Only code inside the plug-in is affected.

#include <getopt.h>
#include <pthread.h>
#include <sys/resource.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>
#include <tuple>

#include "os/thread.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

/// EAL would leave /var/run/dpdk behind, though under --no-shconf nothing goes there.
int __wrap_mkdir(const char* /*path*/, mode_t /*mode*/) {
    return 0;
}

/// EAL would take over the process's connection to syslog.
int __wrap_eal_log_init(const char* /*name*/, int /*facility*/) {
    return 0;
}

/// EAL raises the limit on descriptors, which breaks programs that use select().
int __wrap_setrlimit64(int /*resource*/, const rlimit64* /*limit*/) {
    return 0;
}

/// The virtio driver would open all I/O ports to the thread that loads it. Bursts come from other
/// threads, which would crash on a legacy device under UIO. Failing here makes the driver refuse
/// such a device.
int __wrap_rte_eal_iopl_init() {
    return -1;
}

/// EAL's threads never end, and would keep the process alive after the application's last thread.
int __real_pthread_create(pthread_t* handle, const pthread_attr_t* attributes, void* (*body)(void*),
                          void* argument);
int __wrap_pthread_create(pthread_t* handle, const pthread_attr_t* attributes, void* (*body)(void*),
                          void* argument) {
    struct Start {
        void* (*body)(void*);
        void* argument;
    };
    // Nothing is left to clean up in this frame, since drivers cancel their threads.
    const auto run = [](void* own) {
        const Start start = *std::unique_ptr<Start>(static_cast<Start*>(own));
        softhca::os::uncount_this_thread();
        return start.body(start.argument);
    };
    std::unique_ptr<Start> start(new (std::nothrow) Start{body, argument});
    const int error = start ? __real_pthread_create(handle, attributes, run, start.get()) : EAGAIN;
    if (error == 0) std::ignore = start.release();
    return error;
}

/// The tap driver installs a handler for a free real-time signal. All are made to seem taken, so it
/// polls instead.
int __real_sigaction(int number, const struct sigaction* action, struct sigaction* before);
int __wrap_sigaction(int number, const struct sigaction* action, struct sigaction* before) {
    if (number < SIGRTMIN) return __real_sigaction(number, action, before);
    if (before != nullptr) before->sa_handler = SIG_IGN;
    return 0;
}

// A bad argument makes EAL print pages of usage on standard output.
int __wrap_printf(const char* /*format*/, ...) {
    return 0;
}
int __wrap___printf_chk(int /*level*/, const char* /*format*/, ...) {
    return 0;
}
int __wrap_puts(const char* /*line*/) {
    return 0;
}
int __wrap_putchar(int character) {
    return character;
}

int __wrap_optind = 1;
int __wrap_optopt = 0;
char* __wrap_optarg = nullptr;

/// libc's getopt_long has hidden state, which cannot be restored for the application. This one
/// takes one option a word and no abbreviations, and refuses --help, on which EAL would exit.
int __wrap_getopt_long(int count, char* const* words, const char* letters, const option* names,
                       int* index) {
    if (__wrap_optind >= count) return -1;
    char* const word = words[__wrap_optind++];
    const std::string_view text = word;
    int found = '?';
    bool needs_value = false;
    __wrap_optarg = nullptr;

    if (text.starts_with("--")) {
        const std::size_t equals = text.find('=');
        if (equals != std::string_view::npos) __wrap_optarg = word + equals + 1;
        for (int i = 0; names[i].name != nullptr; ++i) {
            if (text.substr(2, equals - 2) != names[i].name) continue;
            *index = i;
            found = names[i].val;
            needs_value = names[i].has_arg == required_argument;
        }
    } else if (text.size() >= 2 && text[0] == '-' && text[1] != ':') {
        if (text.size() > 2) __wrap_optarg = word + 2;
        if (const char* letter = std::strchr(letters, text[1])) {
            found = static_cast<unsigned char>(*letter);
            needs_value = letter[1] == ':';
        }
    }

    if (found == '?' || found == 'h') {
        std::fprintf(stderr, "unknown option %s\n", word);
        return '?';
    }
    if (needs_value && __wrap_optarg == nullptr) {
        if (__wrap_optind == count) {
            std::fprintf(stderr, "%s needs a value\n", word);
            return '?';
        }
        __wrap_optarg = words[__wrap_optind++];
    }
    return found;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
