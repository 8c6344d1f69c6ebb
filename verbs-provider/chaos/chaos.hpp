// How --chaos wraps the verbs of the driver. What it does to a QP is in device/chaos.
#pragma once

#include "verbs-provider/verbs/objects.hpp"

namespace softhca::provider::chaos {

/// The verbs beneath the wrappers, which may be those of --strict. They are null without --chaos.
inline library::Driver inner;

/// Puts the freedoms of --chaos in front of the driver's verbs.
void interpose(library::Driver& driver, fabric::Chaos& chaos);

void wrap_completion_verbs(library::Ops& ops);

}  // namespace softhca::provider::chaos
