#pragma once

#include "fabric/ipc/mad_protocol.hpp"
#include "os/descriptor.hpp"

// A message between client and daemon is a Head and, if it is longer than one MAD, a file.
namespace softhca::device::mad {

Head head_of(const transport::mad::Message& message);
transport::mad::Message message_of(const Head& head, const os::Descriptor& file);

os::Descriptor make_message_file();
void write_message(const os::Descriptor& file, const transport::mad::Message& message);
/// Empty if the head says it all.
os::Descriptor file_for(const transport::mad::Message& message);

}  // namespace softhca::device::mad
