#pragma once

#include "device/context/context.hpp"

namespace softhca::device {

/// Adds an object to its process's resource usage on an adapter, which `softhca stats` shows, for
/// as long as it lives.
class ResourceCharge {
public:
    ResourceCharge(Context& context, const fabric::ResourceUsage& part) : context_(context) {
        change(part);
    }
    ResourceCharge(const ResourceCharge&) = delete;
    ~ResourceCharge() { change({}); }

    void change(const fabric::ResourceUsage& part) EXCLUDES(the_object_lock) {
        const SharedObjectLock lock(context_.object_lock());
        Engine* engine = context_.process_state().running_engine();
        context_.port().change_usage(std::exchange(part_, part), part,
                                     engine != nullptr ? &engine->stats() : nullptr,
                                     context_.adapter().guid);
    }

private:
    Context& context_;
    fabric::ResourceUsage part_;
};

}  // namespace softhca::device
