#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "fabric/config/adapter.hpp"
#include "fabric/config/fault.hpp"
#include "fabric/telemetry/pcapng.hpp"
#include "os/descriptor.hpp"
#include "os/function_ref.hpp"
#include "transport/wire/bytes.hpp"

namespace softhca::fabric {

/// A pcapng file, which any number of processes write at once. An earlier capture is continued.
///
/// Each frame is one append. The kernel abandons that halfway if the writer is killed, so writers
/// lock the file, and each first cuts off any block that the last one has left unfinished.
///
/// The header declares only the link layers of the frames that follow, and is rewritten as needed.
class Capture {
public:
    /// How much is kept of a frame that carries a program's data.
    enum class Extent { whole, headers };

    /// Throws an os::Error if the file cannot be a capture. A full disk only stops it.
    explicit Capture(const std::filesystem::path& path, Extent extent = Extent::whole);
    /// Writes to the capture of another process, which has passed on its file().
    explicit Capture(os::Descriptor file, std::string name = "a program's capture");

    /// The same in all processes that write this file, and never 0.
    std::uint64_t identity() const { return identity_; }
    const os::Descriptor& file() const { return file_; }

    /// Declares this adapter's link layer in a file that has no frames yet, since a program that
    /// follows the file reads its header only once.
    void expect(const Adapter& adapter);
    /// Any thread may call it. It is no cancellation point.
    void record(const Adapter& adapter, Direction direction, transport::Bytes frame,
                std::string_view comment) noexcept;

private:
    class WriteLock;

    /// Runs `action` with a WriteLock. A failure stops the capture, with a warning.
    void modify(os::FunctionRef<void(const WriteLock&)> action) noexcept;
    off_t size() const;
    bool read(off_t offset, void* into, std::size_t size) const;
    bool ends_with_block(off_t size) const;
    /// Returns the file's remaining size.
    off_t cut_torn_block();
    /// Empty if the file does not begin with a header.
    std::optional<pcapng::Contents> declared_contents() const;
    /// Reads through the frames. Empty if there are none.
    std::optional<pcapng::Contents> actual_contents() const;
    void declare(pcapng::Contents contents);
    void declare_also(pcapng::Contents wanted, bool has_frames);
    void append(const WriteLock& lock, pcapng::Contents kind, std::string_view block);
    void stop(const std::exception& cause) noexcept;

    os::Descriptor file_;
    std::string name_;
    Extent extent_ = Extent::whole;
    std::uint64_t identity_ = 0;
    std::atomic<off_t> end_ = 0;  ///< of the last block that is known to be whole
    std::atomic<bool> is_stopped_ = false;
    std::atomic<bool> has_timed_out_ = false;  ///< the last WriteLock was not taken
};

}  // namespace softhca::fabric
