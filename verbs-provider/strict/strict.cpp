// The lives of objects under --strict. A shadow is made after its object, and the mutex is not held
// over a verb that may wait for the program or call it back.
#include "verbs-provider/strict/strict.hpp"

#include <pthread.h>

#include "verbs-provider/strict/buffers.hpp"
#include "verbs-provider/strict/leaks.hpp"
#include "verbs-provider/strict/peers.hpp"
#include "verbs-provider/strict/work.hpp"
#include "verbs-provider/strict/wrapping.hpp"

namespace softhca::provider::strict {
namespace {

/// librdmacm keeps a context and a PD for each device, which the program cannot free.
bool is_for_rdma_cm() {
    return os::StackTrace().passes_through("librdmacm.");
}

template <typename Object>
Object* counted(Object* object, const ibv_context* context, Kind kind) {
    if (object != nullptr) shadowed([&](Shadows&) { count_in(object, context, kind); });
    return object;
}

/// For objects that have no shadow. Another thread may get the address as soon as it is free.
template <auto destroy, Kind kind, typename Object>
int destroy_counted(Object* object) {
    shadowed([&](Shadows&) { count_out(object); });
    const int error = (inner.ops.*destroy)(object);
    if (error != 0) counted(object, object->context, kind);
    return error;
}

// Contexts and domains

void report_stall(const ibv_context& context, std::uint32_t missing) noexcept {
    at_edge("softhca", "--strict", [&] {
        Finding(context, "a destroy has waited ", stall_seconds, " s for ", missing,
                missing == 1 ? " event that was" : " events that were",
                " read but never acknowledged, and would hang; call ibv_ack_cq_events for each "
                "ibv_get_cq_event, and ibv_ack_async_event for each ibv_get_async_event")
            .report();
    });
}

void* checked_open(std::string_view name, ibv_context* context) {
    void* state = inner.open(name, context);
    if (state == nullptr) return nullptr;
    static_cast<OpenDevice*>(state)->on_stall = report_stall;
    at_edge(name, "--strict", [&] {
        if (!is_for_rdma_cm()) counted(context, context, Kind::context);
    });
    return state;
}

void checked_close(ibv_context* context) {
    shadowed([&](Shadows& all) {
        count_out_all(context);
        std::erase_if(all.qps, [&](auto& entry) { return entry.second.qp->context == context; });
        std::erase_if(all.srqs, [&](auto& entry) { return entry.first->context == context; });
        std::erase_if(all.cqs, [&](auto& entry) { return entry.second.context == context; });
        std::erase_if(all.regions, [&](auto& entry) { return entry.first.first == context; });
    });
    inner.close(context);
}

ibv_pd* checked_alloc_pd(ibv_context* context) {
    ibv_pd* pd = inner.ops.alloc_pd(context);
    at_edge(context->device->name, "--strict", [&] {
        if (pd != nullptr && !is_for_rdma_cm()) counted(pd, context, Kind::pd);
    });
    return pd;
}

void checked_async_event(ibv_context* context, ibv_async_event* event) {
    inner.ops.async_event(context, event);
    if (event->event_type == IBV_EVENT_CQ_ERR) drain(event->element.cq);
}

// Regions

void shadow_region(Shadows& all, ibv_mr* mr) {
    device::MemoryRegion& core = Mr::of(mr).core;
    all.is_writable |= (core.access & (device::remote_changes | IBV_ACCESS_MW_BIND)) != 0;
    all.regions[{mr->context, core.local_key()}] =
        std::make_shared<Region>(Region{core.extent(), core.pinned_pages()});
    if (!core.pinned_pages()) return;
    const Stack registration = current_stack();
    const std::lock_guard tables(OpenDevice::of(mr->context).core.tables());
    core.pinned_pages()->report_stale_use = [context = mr->context,
                                             registration](std::string_view what) {
        Finding(*context, what).at("registered", registration).report();
    };
}

ibv_mr* checked_reg_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                       int access) {
    ibv_mr* mr = inner.ops.reg_mr(pd, address, length, iova, access);
    if (mr != nullptr) shadowed([&](Shadows& all) { shadow_region(all, mr); });
    return counted(mr, pd->context, Kind::mr);
}

int checked_rereg_mr(ibv_mr* mr, int changes, ibv_pd* pd, void* address, std::size_t length,
                     int access) {
    const int error = inner.ops.rereg_mr(mr, changes, pd, address, length, access);
    return error != 0 ? error : shadowed([&](Shadows& all) { shadow_region(all, mr); });
}

/// Outstanding work keeps the region's shadow, and is judged when it completes.
int checked_dereg_mr(ibv_mr* mr) {
    return shadowed([&](Shadows& all) {
        const auto region = all.regions.find({mr->context, Mr::of(mr).core.local_key()});
        if (const int error = inner.ops.dereg_mr(mr)) return error;
        count_out(mr);
        if (region == all.regions.end()) return 0;
        if (region->second.use_count() > 1) region->second->deregistration = current_stack();
        all.regions.erase(region);
        return 0;
    });
}

// Completion queues

/// A hidden entry lets the completion that would have overrun the CQ arrive, to be counted.
void add_spare_entry(ibv_cq* cq) try {
    Cq::of(cq).core.resize(std::int64_t{cq->cqe} + 1);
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
    ibv_cq_ex* extended = inner.ops.create_cq_ex(context, &timed);
    if (extended == nullptr) return nullptr;
    wrap_extended_polling(*extended);
    ibv_cq* cq = ibv_cq_ex_to_cq(extended);
    const bool may_overrun = (timed.flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0;
    if (!may_overrun) at_edge("softhca", "--strict", [&] { add_spare_entry(cq); });
    shadowed([&](Shadows& all) { all.cqs[cq] = {context, cq, may_overrun}; });
    return counted(extended, context, Kind::cq);
}

ibv_cq* checked_create_cq(ibv_context* context, int entries, ibv_comp_channel* channel,
                          int vector) {
    ibv_cq_init_attr_ex wanted{.cqe = static_cast<std::uint32_t>(entries),
                               .channel = channel,
                               .comp_vector = static_cast<std::uint32_t>(vector)};
    return ibv_cq_ex_to_cq(checked_create_cq_ex(context, &wanted));
}

int checked_resize_cq(ibv_cq* cq, int entries) {
    if (const int error = inner.ops.resize_cq(cq, entries)) return error;
    return at_edge("softhca", "--strict", [&] { add_spare_entry(cq); });
}

/// Takes the shadow away first, and puts it back if the object stays. Its address does not change.
template <auto destroy, Kind kind, typename Object, typename Map>
int destroy_shadowed(Object* object, Map& map, typename Map::key_type key) {
    typename Map::node_type shadow;
    shadowed([&](Shadows&) { shadow = map.extract(key); });
    const int error = destroy_counted<destroy, kind>(object);
    shadowed([&](Shadows&) {
        if (error != 0) {
            map.insert(std::move(shadow));
        } else if constexpr (kind == Kind::qp) {
            if (shadow) forget_work(shadow.mapped());
        }
    });
    return error;
}

// Queue pairs

ibv_qp* shadow_qp(ibv_qp* qp) {
    if (qp == nullptr) return nullptr;
    wrap_extended_posting(qp);
    shadowed([&](Shadows& all) {
        const bool sends = Qp::of(qp).core.shape().send_cq != nullptr;
        all.qps[qp->qp_num] = {qp, sends ? &all.cqs.at(qp->send_cq) : nullptr};
    });
    return counted(qp, qp->context, Kind::qp);
}

int checked_modify_qp(ibv_qp* qp, ibv_qp_attr* changes, int mask) {
    return shadowed([&](Shadows& all) {
        QpShadow* shadow = all.find(qp->qp_num);
        if (shadow == nullptr) return inner.ops.modify_qp(qp, changes, mask);
        if ((mask & IBV_QP_STATE) != 0 &&
            (changes->qp_state == IBV_QPS_RESET || changes->qp_state == IBV_QPS_ERR)) {
            release_at_end(*shadow);
        }
        const int error = inner.ops.modify_qp(qp, changes, mask);
        if (error == 0) note_transition(*shadow, *changes, mask);
        return error;
    });
}

int checked_destroy_qp(ibv_qp* qp) {
    shadowed([&](Shadows& all) {
        if (QpShadow* shadow = all.find(qp->qp_num)) release_at_end(*shadow);
    });
    return destroy_shadowed<&library::Ops::destroy_qp, Kind::qp>(qp, shadows().qps, qp->qp_num);
}

/// The QPs stay with the parent, and so does their work.
void start_in_child() {
    Shadows& all = shadows();
    for (auto& [number, qp] : all.qps) forget_work(qp);
    all.qps.clear();
    all.suspicion.reset();
    count_anew();
    all.mutex.unlock();
}

}  // namespace

void interpose(library::Driver& driver) {
    using library::Ops;
    static std::once_flag once;
    std::call_once(once, [&] {
        inner = driver;
        pthread_atfork([] { shadows().mutex.lock(); }, [] { shadows().mutex.unlock(); },
                       start_in_child);
    });
    driver.open = checked_open;
    driver.close = checked_close;

    Ops& ops = driver.ops;
    wrap_data_path(ops);
    ops.async_event = checked_async_event;
    ops.alloc_pd = checked_alloc_pd;
    ops.dealloc_pd = destroy_counted<&Ops::dealloc_pd, Kind::pd>;
    ops.reg_mr = checked_reg_mr;
    ops.rereg_mr = checked_rereg_mr;
    ops.dereg_mr = checked_dereg_mr;
    ops.alloc_mw = [](ibv_pd* pd, ibv_mw_type type) {
        return counted(inner.ops.alloc_mw(pd, type), pd->context, Kind::mw);
    };
    ops.dealloc_mw = destroy_counted<&Ops::dealloc_mw, Kind::mw>;
    ops.create_ah = [](ibv_pd* pd, ibv_ah_attr* vector) {
        return counted(inner.ops.create_ah(pd, vector), pd->context, Kind::ah);
    };
    ops.destroy_ah = destroy_counted<&Ops::destroy_ah, Kind::ah>;

    ops.create_cq = checked_create_cq;
    ops.create_cq_ex = checked_create_cq_ex;
    ops.resize_cq = checked_resize_cq;
    ops.destroy_cq = [](ibv_cq* cq) {
        return destroy_shadowed<&Ops::destroy_cq, Kind::cq>(cq, shadows().cqs, cq);
    };
    ops.create_srq = [](ibv_pd* pd, ibv_srq_init_attr* wanted) {
        return counted(inner.ops.create_srq(pd, wanted), pd->context, Kind::srq);
    };
    ops.create_srq_ex = [](ibv_context* context, ibv_srq_init_attr_ex* wanted) {
        return counted(inner.ops.create_srq_ex(context, wanted), context, Kind::srq);
    };
    ops.destroy_srq = [](ibv_srq* srq) {
        return destroy_shadowed<&Ops::destroy_srq, Kind::srq>(srq, shadows().srqs, srq);
    };
    ops.create_qp = [](ibv_pd* pd, ibv_qp_init_attr* wanted) {
        return shadow_qp(inner.ops.create_qp(pd, wanted));
    };
    ops.create_qp_ex = [](ibv_context* context, ibv_qp_init_attr_ex* wanted) {
        return shadow_qp(inner.ops.create_qp_ex(context, wanted));
    };
    ops.modify_qp = checked_modify_qp;
    ops.destroy_qp = checked_destroy_qp;
}

}  // namespace softhca::provider::strict
