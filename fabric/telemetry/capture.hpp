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
#include "transport/wire/bytes.hpp"

namespace softhca::device {

/// A pcapng file, which any number of processes write at once. An earlier capture is continued.
///
/// Each frame is one append. The kernel abandons that halfway if the writer is killed, so writers
/// take turns, and each first cuts off what the one before has left unfinished.
///
/// The header provides for just the kinds of frame that follow it, and is replaced as they change.
class Capture {
public:
    /// How much is kept of a frame that carries a program's data.
    enum class Extent { whole, headers };

    /// Throws an os::Error if the file cannot be a capture. A full disk only stops it.
    explicit Capture(const std::filesystem::path& path, Extent extent = Extent::whole);
    /// Joins in, through the `file()` of another process.
    explicit Capture(os::Descriptor file, std::string name = "a program's capture");

    /// The same in all processes that write this file, and never 0.
    std::uint64_t identity() const { return identity_; }
    const os::Descriptor& file() const { return file_; }

    /// Readies a file without frames for this adapter's, since a program that follows the file
    /// reads its header only once.
    void expect(const Adapter& adapter);
    /// Any thread may call it. It is no cancellation point.
    void record(const Adapter& adapter, Direction direction, transport::Bytes frame,
                std::string_view comment) noexcept;

private:
    class Turn;

    off_t size() const;
    bool read(off_t offset, void* into, std::size_t size) const;
    bool ends_with_block(off_t size) const;
    /// Returns the size that is left.
    off_t cut_torn_block();
    /// Nothing if the file does not begin with a header.
    std::optional<pcapng::Contents> declared_contents() const;
    /// Reads through the frames. Nothing if there are none.
    std::optional<pcapng::Contents> actual_contents() const;
    void declare(pcapng::Contents contents);
    void drop_unused_interface();
    void provide_for(pcapng::Contents wanted, bool has_frames);
    void append(const Turn& turn, pcapng::Contents kind, std::string_view block);
    void stop(const std::exception& cause) noexcept;

    os::Descriptor file_;
    std::string name_;
    Extent extent_ = Extent::whole;
    std::uint64_t identity_ = 0;
    std::atomic<off_t> end_ = 0;  ///< of the last block that is known to be whole
    std::atomic<bool> is_stopped_ = false;
    std::atomic<bool> has_missed_turn_ = false;
};

}  // namespace softhca::device
