#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdio>
#include <fstream>
#include <string>

#include "os/descriptor.hpp"
#include "os/error.hpp"

// For stock programs, whose two sides meet on a TCP port.
namespace softhca::tests {

/// Returns a port that the kernel chose, and is unlikely to choose again soon.
inline std::string free_tcp_port() {
    const os::Descriptor probe(os::check(socket(AF_INET, SOCK_STREAM, 0), "socket"));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    os::check(bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size), "bind");
    getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return std::to_string(ntohs(address.sin_port));
}

inline bool is_listening(const std::string& port) {
    std::array<char, 8> suffix{};
    std::snprintf(suffix.data(), suffix.size(), ":%04X", std::stoi(port));
    for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
        std::ifstream rows(table);
        for (std::string row, local, remote, state, rest;
             rows >> row >> local >> remote >> state && std::getline(rows, rest);) {
            if (local.ends_with(suffix.data()) && state == "0A") return true;
        }
    }
    return false;
}

}  // namespace softhca::tests
