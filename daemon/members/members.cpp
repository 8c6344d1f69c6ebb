#include "daemon/members/members.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "fabric/telemetry/counter_store.hpp"
#include "os/error.hpp"

namespace softhca::fabric {

using namespace std::chrono_literals;
using device::MemberId;

Members::Members(EventLoop& loop, const StateFolder& folder)
    : loop_(loop), folder_(folder), directory_(device::Directory::create_in(folder.descriptor())) {
    // Each fabric numbers its QPs from a random start. Otherwise two programs on different fabrics,
    // as in two containers, would exchange the same number, and each would talk to itself.
    if (auto& contents = directory_.contents(); contents.blocks_passed == 0)
        contents.last_block = std::random_device()() % device::usable_qp_blocks;
    take_over();
}

void Members::take_over() {
    for (std::uint32_t block = 0; block < device::qp_block_count; ++block) {
        const MemberId owner = directory_.contents().owners[block];
        if (owner != 0) blocks_[owner].push_back(block);
    }
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
        const std::string name = entry.path().filename();
        if (!name.starts_with(device::member_socket_prefix)) continue;
        const char* number = name.c_str() + device::member_socket_prefix.size();
        blocks_.try_emplace(static_cast<MemberId>(std::strtoul(number, nullptr, 10)));
    }
    for (const MemberId member : device::list_boards(folder_.descriptor())) {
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

    device::Directory::Contents& contents = directory_.contents();
    std::uint32_t block = contents.last_block;
    for (std::uint32_t tried = 0; tried < device::usable_qp_blocks; ++tried) {
        block = block % device::usable_qp_blocks + 1;
        if (contents.owners[block] != 0) continue;
        contents.blocks_passed += tried + 1;
        contents.last_block = block;
        contents.owners[block].store(member, std::memory_order_release);
        blocks_[member].push_back(block);
        return block * device::qp_block_size;
    }
    throw os::Error(ENOMEM, "all of the fabric's QP numbers are in use");
}

void Members::disconnect(int connection) {
    if (const auto left = connected_.extract(connection)) watch_absent(left.mapped(), 1ms);
}

// A dying process may lose its lock a moment after its socket, and a living one may lose only its
// socket. So the lock decides.
void Members::watch_absent(MemberId member, EventLoop::Clock::duration pause) {
    if (!directory_.is_alive(member)) return release(member);
    const auto is_back = [&](const auto& entry) { return entry.second == member; };
    if (std::ranges::any_of(connected_, is_back)) return;
    loop_.after(pause, [this, member, pause] {
        watch_absent(member, std::min<EventLoop::Clock::duration>(2 * pause, 500ms));
    });
}

void Members::release(MemberId member) {
    for (const auto& name :
         {device::member_socket_name(member), device::relay_socket_name(member)}) {
        unlinkat(folder_.descriptor().get(), name.c_str(), 0);
    }
    for (const std::uint32_t block : blocks_[member]) directory_.contents().owners[block] = 0;
    directory_.contents().subscriptions.remove_all(member);
    device::fold_board(folder_.descriptor(), member);
    blocks_.erase(member);
}

}  // namespace softhca::fabric
