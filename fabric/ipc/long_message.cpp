#include "fabric/ipc/long_message.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "os/error.hpp"
#include "os/file_size.hpp"

namespace softhca::fabric::mad {
namespace {

void check_message_size(std::size_t size) {
    if (size <= transport::mad::max_message_size) return;
    throw os::Error(EINVAL, "a message of ", size, " bytes is too long: the limit is ",
                    transport::mad::max_message_size);
}

}  // namespace

Head head_of(const transport::mad::Message& message) {
    check_message_size(message.bytes.size());
    Head head{message.envelope, static_cast<std::uint32_t>(message.bytes.size())};
    std::copy_n(message.bytes.begin(), std::min(message.bytes.size(), head.bytes.size()),
                head.bytes.begin());
    return head;
}

transport::mad::Message message_of(const Head& head, const os::Descriptor& file) {
    check_message_size(head.size);
    transport::mad::Message message{head.envelope, {head.bytes.begin(), head.bytes.end()}};
    message.bytes.resize(head.size);
    if (head.size > head.bytes.size() &&
        pread(file.get(), message.bytes.data(), head.size, 0) != head.size) {
        throw os::Error(EIO, "cannot read the file of a long management message");
    }
    return message;
}

os::Descriptor make_message_file() {
    return os::Descriptor(os::check(memfd_create("softhca-mad", MFD_CLOEXEC),
                                    "cannot make a file for a long management message"));
}

void write_message(const os::Descriptor& file, const transport::mad::Message& message) {
    os::require_file_size(message.bytes.size(), "cannot pass on a long management message");
    if (pwrite(file.get(), message.bytes.data(), message.bytes.size(), 0) != ssize(message.bytes))
        throw os::Error(EIO, "cannot write the file of a long management message");
}

os::Descriptor file_for(const transport::mad::Message& message) {
    if (message.bytes.size() <= transport::mad::mad_size) return {};
    os::Descriptor file = make_message_file();
    write_message(file, message);
    return file;
}

}  // namespace softhca::fabric::mad
