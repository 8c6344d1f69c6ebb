#pragma once

#include <sys/types.h>

#include "device/mad/session.hpp"

namespace softhca::provider::mad {

/// An open umad or issm node, which translates between the kernel's formats and a Session. Errors
/// that programs expect are returned as minus the errno, and others are thrown.
class File {
public:
    File(device::ProcessState& process_state, const fabric::DeviceView::Device& device,
         fabric::mad::Role role, int reader)
        : session_(process_state, device, role, reader) {}

    device::mad::Session& session() { return session_; }

    /// Returns 0 if no message is waiting.
    ssize_t read(int reader, transport::MutableBytes buffer);
    void write(int reader, transport::Bytes record);
    int control(int reader, unsigned long request, void* argument);

private:
    std::size_t header_size() const;
    void register_agent(int reader, void* argument);
    void register_agent_with_flags(int reader, void* argument);

    device::mad::Session session_;
    bool has_pkey_index_ = false;  ///< whether its headers have the newer, longer format
    bool has_had_agent_ = false;
};

}  // namespace softhca::provider::mad
