#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "os/descriptor.hpp"

// Message sockets (SOCK_SEQPACKET) between the processes of one machine. All are non-blocking and
// close on exec. They are named within an open folder, whose path may be of any length.
namespace softhca::os {

/// Replaces whatever had that name. Anyone who can enter the folder may connect.
Descriptor listen_in(const Descriptor& folder, std::string_view name);
/// Empty if nobody listens there.
Descriptor connect_in(const Descriptor& folder, std::string_view name);
/// Empty if nobody is waiting.
Descriptor accept_from(const Descriptor& listener);
/// Accepts and closes all pending connections, even if the process has no free descriptor.
void refuse_waiting(const Descriptor& listener);

enum class Transfer { done, would_block, closed };

Transfer send_message(int socket, std::span<const std::uint8_t> message, int attachment = -1);

struct Received {
    Transfer outcome = Transfer::closed;
    std::size_t size = 0;  ///< of the whole message, even if the buffer was smaller
    Descriptor attachment;
};
Received receive_message(int socket, std::span<std::uint8_t> buffer);

}  // namespace softhca::os
