// Creating and destroying objects under --strict. An object is tracked only after it has been made,
// and the mutex is never held during a verb that may wait for the program or call it back.
#include "verbs-provider/strict/strict.hpp"

#include "verbs-provider/strict/buffers.hpp"
#include "verbs-provider/strict/leaks.hpp"
#include "verbs-provider/strict/monitor.hpp"
#include "verbs-provider/strict/work.hpp"

namespace softhca::provider::strict {
namespace {

/// librdmacm keeps a context and a PD for each device, which the program cannot free.
bool is_for_rdma_cm() {
    return os::StackTrace().passes_through("librdmacm.");
}

template <typename Object>
Object* counted(Object* object, const ibv_context* context, Kind kind) {
    if (object != nullptr)
        with_tracker([&](Tracker& all) { all.objects[object] = {context, kind}; });
    return object;
}

void note_failed_destroy(Tracker& all, LiveObject& object, int error) {
    const bool is_refused = error == EBUSY && checks.has(Check::refused_destroy);
    object.refusal = is_refused ? current_stack() : nullptr;
    object.refusal_serial = ++all.serial;
}

/// Stops counting the object before it is destroyed, since another thread may get its address as
/// soon as that is free.
template <auto destroy, typename Object>
int destroy_counted(Object* object) {
    decltype(Tracker::objects)::node_type entry;
    with_tracker([&](Tracker& all) { entry = all.objects.extract(object); });
    const int error = (unchecked.ops.*destroy)(object);
    if (error == 0 || !entry) return error;
    with_tracker([&](Tracker& all) {
        note_failed_destroy(all, all.objects.insert(std::move(entry)).position->second, error);
    });
    return error;
}

// Contexts and domains

void report_stall(const ibv_context& context, std::uint32_t missing) noexcept {
    at_c_boundary("softhca", "--strict", [&] {
        Finding(Check::unacknowledged_event, context, "a destroy has waited ", stall_seconds,
                " s for ", missing, missing == 1 ? " event that was" : " events that were",
                " read but never acknowledged, and would hang; call ibv_ack_cq_events for each "
                "ibv_get_cq_event, and ibv_ack_async_event for each ibv_get_async_event")
            .report();
    });
}

void* checked_open(std::string_view name, ibv_context* context) {
    void* state = unchecked.open(name, context);
    if (state == nullptr) return nullptr;
    static_cast<OpenDevice*>(state)->on_stall = report_stall;
    at_c_boundary(name, "--strict", [&] {
        if (!is_for_rdma_cm()) counted(context, context, Kind::context);
    });
    return state;
}

void checked_close(ibv_context* context) {
    with_tracker([&](Tracker& all) REQUIRES(tracker_mutex) {
        require_destroyed(*context);
        std::erase_if(all.objects, [&](auto& entry) { return entry.second.context == context; });
        std::erase_if(all.qps, [&](auto& entry) { return entry.second.qp->context == context; });
        std::erase_if(all.srqs, [&](auto& entry) { return entry.first->context == context; });
        std::erase_if(all.cqs, [&](auto& entry) { return entry.second.context == context; });
        std::erase_if(all.regions, [&](auto& entry) { return entry.first.first == context; });
    });
    unchecked.close(context);
    release_unregistered(all_memory);
}

ibv_pd* checked_alloc_pd(ibv_context* context) {
    ibv_pd* pd = unchecked.ops.alloc_pd(context);
    at_c_boundary(context->device->name, "--strict", [&] {
        if (pd != nullptr && !is_for_rdma_cm()) counted(pd, context, Kind::pd);
    });
    return pd;
}

void checked_async_event(ibv_context* context, ibv_async_event* event) {
    unchecked.ops.async_event(context, event);
    if (event->event_type == IBV_EVENT_CQ_ERR && checks.has(Check::cq_size))
        drain(event->element.cq);
}

// Regions

os::AddressRange pinned_range(ibv_mr* mr) {
    const device::MemoryRegion& impl = Mr::of(mr).impl;
    if (!impl.pinned_pages()) return {};
    return {impl.extent().start, impl.extent().start + impl.extent().length};
}

void track_region(Tracker& all, ibv_mr* mr) {
    device::MemoryRegion& impl = Mr::of(mr).impl;
    all.is_writable |= (impl.access & (device::remote_changes | IBV_ACCESS_MW_BIND)) != 0;
    all.regions[{mr->context, impl.local_key()}] =
        std::make_shared<TrackedRegion>(TrackedRegion{impl.extent(), impl.pinned_pages()});
    if (!impl.pinned_pages() || !checks.has(Check::unmapped_memory)) return;
    const Stack registration = current_stack();
    const device::ExclusiveObjectLock lock(OpenDevice::of(mr->context).impl.object_lock());
    impl.pinned_pages()->report_stale_use = [context = mr->context,
                                             registration](std::string_view what) {
        Finding(Check::unmapped_memory, *context, what).at("registered", registration).report();
    };
}

ibv_mr* checked_reg_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                       int access) {
    ibv_mr* mr = unchecked.ops.reg_mr(pd, address, length, iova, access);
    if (mr != nullptr) with_tracker([&](Tracker& all) { track_region(all, mr); });
    return counted(mr, pd->context, Kind::mr);
}

int checked_rereg_mr(ibv_mr* mr, int changes, ibv_pd* pd, void* address, std::size_t length,
                     int access) {
    const os::AddressRange former = pinned_range(mr);
    if (const int error = unchecked.ops.rereg_mr(mr, changes, pd, address, length, access))
        return error;
    release_unregistered(former);
    return with_tracker([&](Tracker& all) { track_region(all, mr); });
}

/// Outstanding requests keep the TrackedRegion alive, and are checked when they complete.
int deregister_tracked(ibv_mr* mr) {
    return with_tracker([&](Tracker& all) {
        const auto region = all.regions.find({mr->context, Mr::of(mr).impl.local_key()});
        if (const int error = unchecked.ops.dereg_mr(mr)) {
            if (const auto object = all.objects.find(mr); object != all.objects.end())
                note_failed_destroy(all, object->second, error);
            return error;
        }
        all.objects.erase(mr);
        if (region == all.regions.end()) return 0;
        if (region->second.use_count() > 1) region->second->deregistration = current_stack();
        all.regions.erase(region);
        return 0;
    });
}

int checked_dereg_mr(ibv_mr* mr) {
    const os::AddressRange range = pinned_range(mr);
    if (const int error = deregister_tracked(mr)) return error;
    release_unregistered(range);
    return 0;
}

// Completion queues

/// Adds a hidden entry, so that the completion which would overrun the CQ arrives and is counted.
void add_spare_entry(ibv_cq* cq) try {
    if (checks.has(Check::cq_size)) Cq::of(cq).impl.resize(std::int64_t{cq->cqe} + 1);
} catch (const os::Error&) {
    // It has the largest size already.
}

ibv_cq_ex* checked_create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
    ibv_cq_init_attr_ex timed{wanted->cqe,
                              wanted->cq_context,
                              wanted->channel,
                              wanted->comp_vector,
                              wanted->wc_flags | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
                              wanted->comp_mask};
    // An older program's structure may end before these.
    if ((timed.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0) timed.flags = wanted->flags;
    if ((timed.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0)
        timed.parent_domain = wanted->parent_domain;
    ibv_cq_ex* extended = unchecked.ops.create_cq_ex(context, &timed);
    if (extended == nullptr) return nullptr;
    wrap_extended_polling(*extended);
    ibv_cq* cq = ibv_cq_ex_to_cq(extended);
    const bool may_overrun = (timed.flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0;
    if (!may_overrun) at_c_boundary("softhca", "--strict", [&] { add_spare_entry(cq); });
    with_tracker([&](Tracker& all) { all.cqs[cq] = {context, cq, may_overrun}; });
    return counted(extended, context, Kind::cq);
}

int checked_resize_cq(ibv_cq* cq, int entries) {
    if (const int error = unchecked.ops.resize_cq(cq, entries)) return error;
    return at_c_boundary("softhca", "--strict", [&] { add_spare_entry(cq); });
}

/// Removes the object's entry from the tracker first, and puts it back at the same address if the
/// destroy fails.
template <auto destroy, Kind kind, typename Object, typename Map>
int destroy_tracked(Object* object, Map Tracker::*map, typename Map::key_type key) {
    typename Map::node_type tracked;
    with_tracker([&](Tracker& all) { tracked = (all.*map).extract(key); });
    const int error = destroy_counted<destroy>(object);
    with_tracker([&](Tracker& all) {
        if (error != 0) {
            (all.*map).insert(std::move(tracked));
        } else if constexpr (kind == Kind::qp) {
            if (tracked) forget_work(tracked.mapped());
        }
    });
    return error;
}

// Queue pairs

ibv_qp* checked_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
    ibv_qp* qp = unchecked.ops.create_qp_ex(context, wanted);
    if (qp == nullptr) return nullptr;
    wrap_extended_posting(qp);
    with_tracker([&](Tracker& all) {
        const bool sends = Qp::of(qp).impl.init_attr().send_cq != nullptr;
        all.qps[qp->qp_num] = {qp, sends ? &all.cqs.at(qp->send_cq) : nullptr};
    });
    return counted(qp, qp->context, Kind::qp);
}

int checked_modify_qp(ibv_qp* qp, ibv_qp_attr* changes, int mask) {
    return with_tracker([&](Tracker& all) REQUIRES(tracker_mutex) {
        TrackedQp* tracked = all.find(qp->qp_num);
        if (tracked == nullptr) return unchecked.ops.modify_qp(qp, changes, mask);
        if ((mask & IBV_QP_STATE) != 0 &&
            (changes->qp_state == IBV_QPS_RESET || changes->qp_state == IBV_QPS_ERR)) {
            release_before_teardown(*tracked);
        }
        const int error = unchecked.ops.modify_qp(qp, changes, mask);
        if (error == 0) note_transition(*tracked, *changes, mask);
        return error;
    });
}

int checked_destroy_qp(ibv_qp* qp) {
    with_tracker([&](Tracker& all) REQUIRES(tracker_mutex) {
        if (TrackedQp* tracked = all.find(qp->qp_num)) release_before_teardown(*tracked);
    });
    return destroy_tracked<&library::Ops::destroy_qp, Kind::qp>(qp, &Tracker::qps, qp->qp_num);
}

/// The QPs stay with the parent, and so does their work.
void start_in_child() REQUIRES(tracker_mutex) {
    Tracker& all = tracker();
    for (auto& [number, qp] : all.qps) forget_work(qp);
    all.qps.clear();
    all.pending.reset();
    all.objects.clear();
}

}  // namespace

void interpose(library::Driver& driver, fabric::StrictChecks chosen) {
    using library::Ops;
    checks = chosen;
    start_memory_monitor();
    unchecked = driver;
    static constexpr device::ForkHandler fork_handler{.mutex = &tracker_mutex,
                                                      .in_child = start_in_child};
    set_fork_handler(device::ForkStage::strict, fork_handler);
    driver.open = checked_open;
    driver.close = checked_close;

    Ops& ops = driver.ops;
    wrap_data_path(ops);
    ops.async_event = checked_async_event;
    ops.alloc_pd = checked_alloc_pd;
    ops.dealloc_pd = destroy_counted<&Ops::dealloc_pd>;
    ops.reg_mr = checked_reg_mr;
    ops.rereg_mr = checked_rereg_mr;
    ops.dereg_mr = checked_dereg_mr;
    ops.alloc_mw = [](ibv_pd* pd, ibv_mw_type type) {
        return counted(unchecked.ops.alloc_mw(pd, type), pd->context, Kind::mw);
    };
    ops.dealloc_mw = destroy_counted<&Ops::dealloc_mw>;
    ops.create_ah = [](ibv_pd* pd, ibv_ah_attr* vector) {
        return counted(unchecked.ops.create_ah(pd, vector), pd->context, Kind::ah);
    };
    ops.destroy_ah = destroy_counted<&Ops::destroy_ah>;

    ops.create_cq_ex = checked_create_cq_ex;
    ops.resize_cq = checked_resize_cq;
    ops.destroy_cq = [](ibv_cq* cq) {
        return destroy_tracked<&Ops::destroy_cq, Kind::cq>(cq, &Tracker::cqs, cq);
    };

    ops.create_srq_ex = [](ibv_context* context, ibv_srq_init_attr_ex* wanted) {
        return counted(unchecked.ops.create_srq_ex(context, wanted), context, Kind::srq);
    };
    ops.destroy_srq = [](ibv_srq* srq) {
        return destroy_tracked<&Ops::destroy_srq, Kind::srq>(srq, &Tracker::srqs, srq);
    };

    ops.create_qp_ex = checked_create_qp_ex;
    ops.modify_qp = checked_modify_qp;
    ops.destroy_qp = checked_destroy_qp;
}

}  // namespace softhca::provider::strict
