#pragma once

#include <string>
#include <string_view>

#include "fabric/ipc/directory.hpp"

// How a member is asked what it waits for. The asker connects to the member's wait socket, and the
// member notes the state of its objects and greets it. A little later the asker shuts its side
// down. The member then looks again, and sends the greeting once more, with its encoded waits.
namespace softhca::fabric {

/// Changes with the kinds of wait, so that versions do not misread each other.
inline constexpr std::string_view inquiry_greeting = "waits 1\n";

inline std::string wait_socket_name(MemberId member) {
    return member_socket_name(member) + "-waits";
}

}  // namespace softhca::fabric
