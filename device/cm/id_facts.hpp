#pragma once

#include "device/cm/id_table.hpp"
#include "device/wait_facts.hpp"

namespace softhca::device::cm {

/// Adds what the program waits for in rdma_cm, and the events that it has left unread.
void add_facts(IdTable& ids, Facts& facts) REQUIRES(cm_mutex);

}  // namespace softhca::device::cm
