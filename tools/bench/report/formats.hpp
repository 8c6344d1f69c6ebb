#pragma once

#include <string>

#include "tools/bench/report/report.hpp"

namespace softhca::bench {

std::string as_table(const Report& report);
std::string as_json(const Report& report);
std::string as_svg(const Report& report);

}  // namespace softhca::bench
