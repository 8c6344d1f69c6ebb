// Crashes, or survives a fault, in the way that its argument names.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string_view>
#include <thread>

namespace {

int* volatile target = nullptr;
sigjmp_buf way_back;

void store() {
    *target = 1;
}

int recurse(int depth) {
    return depth < 0 ? 0 : recurse(depth + 1) + 1;
}

void handle(int signal, void (*handler)(int), unsigned flags = 0) {
    struct sigaction action {};
    action.sa_handler = handler;
    action.sa_flags = static_cast<int>(flags);
    sigaction(signal, &action, nullptr);
}

void kill_again(int signal) {
    handle(signal, SIG_DFL);
    kill(getpid(), signal);
}

void store_in_child() {
    if (fork() == 0) store();
    wait(nullptr);
}

/// As a JVM does at a safepoint.
void store_to_page_that_handler_opens() {
    target = static_cast<int*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    handle(SIGSEGV, [](int) { mprotect(target, 1, PROT_WRITE); });
    store();
}

void store_and_jump_back() {
    handle(SIGSEGV, [](int) { siglongjmp(way_back, 1); });
    if (sigsetjmp(way_back, 1) == 0) store();
    _exit(3);
}

void store_with_damaged_stack() {
    *static_cast<void* volatile*>(__builtin_frame_address(0)) = nullptr;
    store();
}

void store_to_freed_block() {
    target = new int;
    delete target;
    store();  // NOLINT(clang-analyzer-cplusplus.NewDelete)
}

// clang-format off
const std::map<std::string_view, void (*)()> ways{
    {"store", store},
    {"child", store_in_child},
    {"abort", [] { std::abort(); }},
    {"overflow", [] { recurse(0); }},
    {"damage", [] { store_with_damaged_stack(); }},
    {"kill-again", [] { handle(SIGSEGV, kill_again, SA_NODEFER); std::thread(store).join(); }},
    {"one-shot", [] { handle(SIGSEGV, [](int) {}, SA_RESETHAND); store(); }},
    {"exit", [] { handle(SIGSEGV, [](int) { std::exit(1); }); store(); }},
    {"_exit", [] { handle(SIGSEGV, [](int) { _exit(1); }); store(); }},
    {"handled-abort", [] { handle(SIGABRT, [](int) {}); std::abort(); }},
    {"handled-raise", [] { handle(SIGABRT, [](int) {}); raise(SIGABRT); }},
    {"open-page", store_to_page_that_handler_opens},
    {"jump-back", store_and_jump_back},
    {"look", [] { _exit(std::signal(SIGSEGV, SIG_DFL) == SIG_DFL ? 0 : 1); }},
    {"freed", store_to_freed_block},
    {"leak", [] { std::thread([] { target = new int; target = nullptr; }).join(); }},
};
// clang-format on

}  // namespace

int main(int /*count*/, char** arguments) {
    ways.at(arguments[1])();
}
