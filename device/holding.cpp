#include "device/holding.hpp"

#include <shared_mutex>

#include "device/context/context.hpp"

namespace softhca::device {

void Holding::change(const Holdings& part) {
    const std::shared_lock tables(context_.tables());
    Engine* engine = context_.attachment().running_engine();  // a forked child may have none yet
    context_.port().change_holdings(std::exchange(part_, part), part,
                                    engine != nullptr ? &engine->board() : nullptr,
                                    context_.adapter().guid);
}

}  // namespace softhca::device
