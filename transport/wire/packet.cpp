#include "transport/wire/packet.hpp"

#include "transport/wire/layout.hpp"

namespace softhca::transport {

std::size_t transport_header_size(Service service, Opcode opcode) {
    return layout::opcode_table[layout::opcode_byte(service, opcode)].header_size;
}

}  // namespace softhca::transport
