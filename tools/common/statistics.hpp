#pragma once

#include <algorithm>
#include <vector>

namespace softhca::common {

/// Returns the nearest-rank percentile of `values`, which must not be empty. It reorders them.
auto percentile(auto&& values, std::size_t percent) {
    const std::size_t rank = std::max<std::size_t>((values.size() * percent + 99) / 100, 1);
    std::ranges::nth_element(values, values.begin() + static_cast<std::ptrdiff_t>(rank - 1));
    return values[rank - 1];
}

/// With an even number of values, this is the mean of the middle two.
inline double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace softhca::common
