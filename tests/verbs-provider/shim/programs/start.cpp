// start CALL PROGRAM A B: runs the program with these two arguments, through that call of libc.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string_view>

int main(int argc, char** argv) {
    if (argc != 5) return 2;
    const std::string_view call = argv[1];
    char** words = argv + 2;
    if (call == "execve") execve(words[0], words, environ);
    if (call == "execv") execv(words[0], words);
    if (call == "execvp") execvp(words[0], words);
    if (call == "execvpe") execvpe(words[0], words, environ);
    if (call == "execl") execl(words[0], words[0], words[1], words[2], nullptr);
    if (call == "execlp") execlp(words[0], words[0], words[1], words[2], nullptr);
    if (call == "execle") execle(words[0], words[0], words[1], words[2], nullptr, environ);
    if (!call.starts_with("posix_spawn")) return 1;

    const auto spawn = call == "posix_spawn" ? posix_spawn : posix_spawnp;
    pid_t child = 0;
    int status = 0;
    if (spawn(&child, words[0], nullptr, nullptr, words, environ) != 0) return 1;
    waitpid(child, &status, 0);
    return WEXITSTATUS(status);
}
