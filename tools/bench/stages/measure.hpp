#pragma once

#include "tools/bench/plan/options.hpp"
#include "tools/bench/stages/breakdown.hpp"

namespace softhca::bench::stages {

/// Times every assembly at every size. It confines this process to one core for good.
Profile measure(const Options& options);

}  // namespace softhca::bench::stages
