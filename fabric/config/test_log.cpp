#include "fabric/config/test_log.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>
#include <sstream>

#include "os/bounded_write.hpp"
#include "os/direct_syscall.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::fabric {

transport::IpAddress TestLog::Entry::address() const {
    transport::IpAddress address;
    text.copy(reinterpret_cast<char*>(address.bytes.data()), address.bytes.size());
    return address;
}

std::shared_ptr<const TestLog> TestLog::create(const std::filesystem::path& path) {
    constexpr auto what = "cannot make the test's log ";
    os::Descriptor file(os::check(
        ::open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0), what, path));
    os::check(fchmod(file.get(), 0666), what, path);  // the folder's mode limits access
    // Reserve space, so that a test which fills the disk loses no finding.
    fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, 256 * 1024);
    return std::make_shared<const TestLog>(std::move(file));
}

std::shared_ptr<const TestLog> TestLog::open(const std::filesystem::path& path) {
    if (path.empty()) return nullptr;
    const os::NoCancellation no_cancellation;
    const int file = ::open(path.c_str(), O_RDWR | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    if (file >= 0) return std::make_shared<const TestLog>(os::Descriptor(file));
    if (const int error = errno; error != ENOENT) {
        os::warn(os::text("softhca: the test will not learn of this process's findings and ",
                          "faults: cannot open ", path, ": ", std::strerror(error)));
    }
    return nullptr;
}

void TestLog::add(Kind kind, std::string_view text) const noexcept {
    const std::uint64_t hash = std::hash<std::string_view>()(text) << 8 | 0x80;
    if (!is_new(hash | static_cast<std::uint32_t>(kind))) return;
    EntryHead head{kind, static_cast<std::uint32_t>(text.size())};
    // Write in one call, so that the entries of several processes do not mix.
    const std::array parts{iovec{&head, sizeof head},
                           iovec{const_cast<char*>(text.data()), text.size()}};
    const os::NoWriteSignals signals;
    if (os::direct_syscall(SYS_writev, file_.get(), parts.data(), parts.size()) < 0)
        signals.absorb(errno);
}

void TestLog::add(Kind kind, const transport::IpAddress& address) const noexcept {
    add(kind, {reinterpret_cast<const char*>(address.bytes.data()), address.bytes.size()});
}

bool TestLog::is_new(std::uint64_t hash) const noexcept {
    for (std::size_t step = 0; step < added_.size(); ++step) {
        std::uint64_t found = 0;
        if (added_[((hash >> 8) + step) % added_.size()].compare_exchange_strong(found, hash))
            return true;
        if (found == hash) return false;
    }
    // The table is full, so it starts afresh. A repeated entry does no harm.
    for (auto& slot : added_) slot = 0;
    return true;
}

std::vector<TestLog::Entry> TestLog::read(std::uint64_t& offset) const {
    constexpr auto what = "cannot read the test's log";
    struct stat status {};
    os::check(fstat(file_.get(), &status), what);
    std::string bytes(std::max<std::uint64_t>(status.st_size, offset) - offset, '\0');
    bytes.resize(os::check(
        pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)), what));

    std::vector<Entry> entries;
    EntryHead head{};
    for (std::string_view rest = bytes; rest.size() >= sizeof head;) {
        std::memcpy(&head, rest.data(), sizeof head);
        const std::size_t size = sizeof head + head.size;
        if (rest.size() < size) break;  // it is being written
        entries.push_back({head.kind, std::string(rest.substr(sizeof head, head.size))});
        rest.remove_prefix(size);
        offset += size;
    }
    return entries;
}

std::string LoggedFinding::identity_of(int descriptor) {
    struct stat status {};
    return fstat(descriptor, &status) == 0 ? os::text(status.st_dev, ':', status.st_ino) : "";
}

std::string LoggedFinding::encode() const {
    return process + '\0' + stream + '\0' + text;
}

LoggedFinding LoggedFinding::decode(const std::string& entry) {
    LoggedFinding finding;
    std::istringstream fields(entry);
    for (std::string* field : {&finding.process, &finding.stream, &finding.text})
        std::getline(fields, *field, '\0');
    return finding;
}

std::string TestFinding::encode() const {
    return static_cast<char>(cause) + process + '\0' + text + '\0' + encode_waits(waits);
}

TestFinding TestFinding::decode(const std::string& entry) {
    TestFinding finding;
    std::istringstream fields(entry);
    finding.cause = static_cast<Cause>(fields.get());
    for (std::string* field : {&finding.process, &finding.text}) std::getline(fields, *field, '\0');
    finding.waits = decode_waits(fields);
    return finding;
}

}  // namespace softhca::fabric
