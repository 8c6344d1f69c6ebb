#pragma once

#include <functional>
#include <list>

#include "device/object_lock.hpp"
#include "device/wait_facts.hpp"
#include "os/mutex.hpp"

namespace softhca::device {

/// The objects of a process, other than its QPs, that have Facts to add.
class FactSources {
public:
    using Source = std::function<void(Facts&)>;

    /// Keeps a source on the list for as long as it lives. Make it the last member of its object.
    class Entry {
    public:
        /// `source` is called with the object lock held exclusively.
        Entry(FactSources& list, Source source) EXCLUDES(the_object_lock) : list_(list) {
            const SharedObjectLock object_lock(list_.object_lock_);
            const os::LockGuard lock(list_.mutex_);
            place_ = list_.sources_.insert(list_.sources_.end(), std::move(source));
        }
        Entry(const Entry&) = delete;
        ~Entry() {
            const SharedObjectLock object_lock(list_.object_lock_);
            const os::LockGuard lock(list_.mutex_);
            list_.sources_.erase(place_);
        }

    private:
        FactSources& list_;
        std::list<Source>::iterator place_;
    };

    explicit FactSources(ObjectLock& object_lock) : object_lock_(object_lock) {}

    /// Not analysed, since the exclusive lock keeps out every holder of `mutex_`.
    void add_to(Facts& facts) REQUIRES(the_object_lock) NO_THREAD_SAFETY_ANALYSIS {
        for (const Source& source : sources_) source(facts);
    }

private:
    ObjectLock& object_lock_;
    os::Mutex mutex_;
    std::list<Source> sources_ GUARDED_BY(mutex_);
};

}  // namespace softhca::device
