#include "daemon/members/members.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "fabric/telemetry/counter_store.hpp"
#include "fabric/telemetry/wait_protocol.hpp"
#include "os/error.hpp"

namespace softhca::daemon {

using namespace std::chrono_literals;
using fabric::MemberId;

Members::Members(EventLoop& loop, const StateFolder& folder, const device::RandomSource& random)
    : loop_(loop),
      folder_(folder),
      directory_(fabric::QpDirectory::create_in(folder.descriptor())) {
    // Each fabric numbers its QPs from a random start. Otherwise two programs on different fabrics,
    // as in two containers, would exchange the same number, and each would talk to itself.
    if (auto& contents = directory_.contents(); contents.blocks_passed == 0)
        contents.last_block = random() % fabric::usable_qp_blocks;
    take_over();
}

void Members::take_over() {
    for (std::uint32_t block = 0; block < fabric::qp_block_count; ++block) {
        const MemberId owner = directory_.contents().owners[block];
        if (owner != 0) blocks_[owner].push_back(block);
    }
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
        const std::string name = entry.path().filename();
        if (!name.starts_with(fabric::member_socket_prefix)) continue;
        const char* number = name.c_str() + fabric::member_socket_prefix.size();
        blocks_.try_emplace(static_cast<MemberId>(std::strtoul(number, nullptr, 10)));
    }
    for (const MemberId member : fabric::list_stats_segments(folder_.descriptor())) {
        blocks_.try_emplace(member);
    }
    for (const auto& [member, blocks] : std::map(blocks_)) watch_absent(member, 1ms);
}

MemberId Members::join(int connection, MemberId member) {
    if (connected_.contains(connection)) throw os::Error(EISCONN, "this client has joined already");
    auto& last_member = directory_.contents().last_member;
    if (member == 0) {
        if (last_member == UINT32_MAX) throw os::Error(ENOSPC, "no id is left: run 'softhca down'");
        member = ++last_member;
    } else if (!directory_.is_alive(member)) {
        throw os::Error(ESTALE, "this fabric has no member ", member);
    }
    connected_[connection] = member;
    blocks_.try_emplace(member);
    return member;
}

std::uint32_t Members::lease(int connection) {
    const auto caller = connected_.find(connection);
    if (caller == connected_.end()) throw os::Error(ENOTCONN, "only a member can lease QP numbers");
    const MemberId member = caller->second;

    fabric::QpDirectory::Contents& contents = directory_.contents();
    std::uint32_t block = contents.last_block;
    for (std::uint32_t tried = 0; tried < fabric::usable_qp_blocks; ++tried) {
        block = block % fabric::usable_qp_blocks + 1;
        if (contents.owners[block] != 0) continue;
        contents.blocks_passed += tried + 1;
        contents.last_block = block;
        contents.owners[block].store(member, std::memory_order_release);
        blocks_[member].push_back(block);
        return block * fabric::qp_block_size;
    }
    throw os::Error(ENOMEM, "all of the fabric's QP numbers are in use");
}

void Members::disconnect(int connection) {
    if (const auto left = connected_.extract(connection)) watch_absent(left.mapped(), 1ms);
}

// A member is alive while it holds its file lock. The socket does not tell: a dying process may
// lose it a moment before the lock, and a living process may close it.
void Members::watch_absent(MemberId member, Duration interval) {
    if (!directory_.is_alive(member)) return release(member);
    const auto is_back = [&](const auto& entry) { return entry.second == member; };
    if (std::ranges::any_of(connected_, is_back)) return;
    loop_.after(interval, [this, member, interval] {
        watch_absent(member, std::min<Duration>(2 * interval, 500ms));
    });
}

void Members::release(MemberId member) {
    for (const auto& name : {fabric::member_socket_name(member), fabric::relay_socket_name(member),
                             fabric::wait_socket_name(member)}) {
        unlinkat(folder_.descriptor().get(), name.c_str(), 0);
    }
    for (const std::uint32_t block : blocks_[member]) directory_.contents().owners[block] = 0;
    directory_.contents().subscriptions.remove_all(member);
    fabric::fold_stats_segment(folder_.descriptor(), member);
    blocks_.erase(member);
}

}  // namespace softhca::daemon
