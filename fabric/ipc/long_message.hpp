#pragma once

#include "fabric/ipc/mad_protocol.hpp"
#include "os/descriptor.hpp"

// A management message travels between client and daemon as a Head and, if it is longer than one
// MAD, an attached memfd.
namespace softhca::fabric::mad {

Head head_of(const transport::mad::Message& message);
transport::mad::Message message_of(const Head& head, const os::Descriptor& file);

os::Descriptor make_message_file();
void write_message(const os::Descriptor& file, const transport::mad::Message& message);
/// Empty if the message fits its Head.
os::Descriptor file_for(const transport::mad::Message& message);

}  // namespace softhca::fabric::mad
