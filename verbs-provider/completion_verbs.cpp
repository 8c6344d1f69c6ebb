#include "verbs-provider/objects.hpp"

namespace softhca::provider {
namespace {

/// The CQs of a channel share one writer, which goes with the last of them.
std::shared_ptr<device::EventQueue> writer_for(OpenDevice& device,
                                               const ibv_comp_channel* channel) {
    if (channel == nullptr) return nullptr;
    const std::lock_guard tables(device.core.tables());
    std::erase_if(device.channels, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<device::EventQueue> writer = device.channels[channel].lock();
    if (!writer) {
        writer =
            std::make_shared<device::EventQueue>(channel->fd, device::EventQueue::Kind::completion);
        device.channels[channel] = writer;
    }
    return writer;
}

ibv_cq* create_cq(ibv_context* context, int entries, ibv_comp_channel* channel, int vector) {
    return verb("ibv_create_cq", context, [&](OpenDevice& device) {
        device::limits::require("comp_vector", vector, 0, context->num_comp_vectors - 1);
        if (channel != nullptr && channel->context != context) {
            throw os::Error(EINVAL, "the channel belongs to another context");
        }
        Cq& queue = device.cqs.create(device.core, entries, writer_for(device, channel));
        queue.cqe = static_cast<int>(queue.core.capacity());
        return queue.face();
    });
}

int destroy_cq(ibv_cq* cq) {
    return verb("ibv_destroy_cq", cq->context, [&](OpenDevice& device) {
        Cq& queue = device.cqs.require(Cq::of(cq));
        queue.core.require_unused("a QP");
        const device::DeliveredEvents delivered = queue.core.close();
        await_acknowledgements(*cq, cq->comp_events_completed, delivered.completion);
        await_acknowledgements(*cq, cq->async_events_completed, delivered.asynchronous);
        device.cqs.destroy(queue);
    });
}

int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) try {
    if (count < 0) return -EINVAL;
    return static_cast<int>(Cq::of(cq).core.poll({completions, static_cast<std::size_t>(count)}));
} catch (const std::exception&) {
    return -report_failure(cq->context->device->name, "ibv_poll_cq");
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
    return verb("ibv_req_notify_cq", cq->context,
                [&](OpenDevice&) { Cq::of(cq).core.arm(solicited_only != 0); });
}

}  // namespace

void add_completion_verbs(library::Ops& ops) {
    ops.create_cq = create_cq;
    ops.destroy_cq = destroy_cq;
    ops.poll_cq = poll_cq;
    ops.req_notify_cq = req_notify_cq;
    ops.cq_event = [](ibv_cq* cq) { Cq::of(cq).core.note_event_read(); };
}

}  // namespace softhca::provider
