#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>

#include "device/context/context.hpp"
#include "device/context/use_count.hpp"
#include "device/engine/packet_handler.hpp"
#include "os/descriptor.hpp"

namespace softhca::device {

class SharedReceiveQueue;

/// One process's part of an XRC domain: the SRQs to which its receive QPs deliver.
class XrcDomain {
public:
    /// As ibv_open_xrcd(3). A file stands for one domain of the adapter, for as long as any process
    /// of the fabric has that open. With a `file` of -1 the domain is private.
    static std::shared_ptr<XrcDomain> open(Context& context, int file, int flags);
    ~XrcDomain();

    /// Null unless this process has an SRQ with this number in the domain.
    SharedReceiveQueue* find(std::uint32_t number) const REQUIRES_SHARED(the_object_lock) {
        const auto found = queues_.find(number);
        return found != queues_.end() ? found->second : nullptr;
    }

private:
    friend class XrcSrqNumber;

    std::map<std::uint32_t, SharedReceiveQueue*> queues_ GUARDED_BY(the_object_lock);
    os::Descriptor lock_;   ///< tells other processes that the domain exists
    pid_t locker_ = 0;      ///< a forked child shares the lock, but may not release it
    os::Descriptor inode_;  ///< keeps the file's inode number from going to another file
};

/// One opening of an XRC domain.
struct XrcDomainHandle : UseCounted {
    explicit XrcDomainHandle(std::shared_ptr<XrcDomain> opened) : domain(std::move(opened)) {}

    const std::shared_ptr<XrcDomain> domain;
};

/// Enters an SRQ in its domain. The number is taken from the process's QP numbers, so no other
/// process of the fabric has it.
class XrcSrqNumber final : PacketHandler {
public:
    XrcSrqNumber(Context& context, XrcDomain& domain, SharedReceiveQueue& queue);
    XrcSrqNumber(const XrcSrqNumber&) = delete;
    ~XrcSrqNumber();

    std::uint32_t value() const { return value_; }

private:
    std::size_t receive(std::span<const transport::Frame> frames) override { return frames.size(); }
    void take_turn() override {}
    void abandon() override REQUIRES(the_object_lock);

    Context& context_;
    XrcDomain& domain_;
    Engine* engine_;  ///< null in a forked child
    std::uint32_t value_ = 0;
};

}  // namespace softhca::device
