#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "fabric/config/wait.hpp"
#include "os/descriptor.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::fabric {

/// The log lies in the fabric's folder, since `softhca down` removes the state folder.
inline constexpr std::string_view test_log_name = "test-log";

/// The exit status of a process that has a finding of --strict, and of its test.
inline constexpr int status_finding = 86;

/// The file from which `softhca test` draws its verdict. All processes of the test append to it.
/// Adding takes no lock and no memory, and raises no signal.
class TestLog {
public:
    enum class Kind : std::uint32_t {
        finding,    ///< of --strict; the text is a LoggedFinding
        device,     ///< the name of a device that a process has seen
        adapter,    ///< an address of that device
        peer,       ///< an address that a process has sent to, or heard from
        fault_set,  ///< the text is Fault::text
        fault_hit,  ///< likewise
        freedom,    ///< one that --chaos has used; the text is a UsedFreedom
        crash,      ///< under --catch-crashes; the text is a LoggedStack
        stack,      ///< of a thread, after a time-out; likewise
        /// From a test within this one; the text is a TestFinding. `softhca test` ignores these.
        inner_finding,
        inner_lack_of_traffic,  ///< likewise, with no text
        process,                ///< one that has looked for devices; see ProcessName
        activity,               ///< under the fault `record`; the text is an ActivityRecord
        failed_call,            ///< by a fault; the text is the process's PID
    };

    /// What stands before each entry's text in the file.
    struct EntryHead {
        Kind kind;
        std::uint32_t size;  ///< of the text
    };

    struct Entry {
        Kind kind{};
        std::string text;

        /// For the kinds `adapter` and `peer`.
        transport::IpAddress address() const;
    };

    explicit TestLog(os::Descriptor file) : file_(std::move(file)) {}
    /// For `softhca test`.
    static std::shared_ptr<const TestLog> create(const std::filesystem::path& path);
    /// Null outside a test, where the path is empty or leads to no file.
    static std::shared_ptr<const TestLog> open(const std::filesystem::path& path);

    const os::Descriptor& file() const { return file_; }

    /// Leaves out what this process has added before, so it may be called for every frame.
    void add(Kind kind, std::string_view text) const noexcept;
    void add(Kind kind, const transport::IpAddress& address) const noexcept;

    /// Returns the entries from `offset` on, and advances `offset` past them.
    std::vector<Entry> read(std::uint64_t& offset) const;

private:
    bool is_new(std::uint64_t hash) const noexcept;

    os::Descriptor file_;
    mutable std::array<std::atomic<std::uint64_t>, 1024> added_{};  ///< hashes; 0 is a free slot
};

/// A finding of --strict, as the log stores it.
struct LoggedFinding {
    std::string process;  ///< its name and PID
    std::string stream;   ///< the identity_of() the file that it was printed to, or empty
    std::string text;

    /// The same in every process that has this file, pipe or terminal open.
    static std::string identity_of(int descriptor);

    std::string encode() const;
    static LoggedFinding decode(const std::string& entry);
};

/// What a `softhca test` has found. It adds each to the log that SOFTHCA_TEST_LOG named when it
/// started, in the order in which they happened, and all before it exits.
///
/// A time-out gives a `hang` for each process that was left, unless there was an earlier finding.
/// Those with the likeliest cause come first.
struct TestFinding {
    enum class Cause : std::uint8_t { strict, crash, hang };

    Cause cause{};
    std::string process;  ///< "NAME (process PID)"
    /// Whole lines. The first says what is wrong, and stacks follow as lines `    #N frame`.
    std::string text;
    std::vector<Wait> waits;  ///< of a hang: at least one, in the order of their kinds

    std::string encode() const;
    static TestFinding decode(const std::string& entry);
};

}  // namespace softhca::fabric
