// Uses verbs again and again, each time with malloc failing from a later call on. Calls may fail,
// but the process must not be ended, and work that was accepted must complete once there is memory.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <limits>
#include <utility>

#include "connection.hpp"

namespace {

constexpr long plenty = std::numeric_limits<long>::max();
std::atomic<long> allocations_left = plenty;
std::atomic<bool> has_run_out = false;
thread_local void* latest = nullptr;

bool may_allocate() {
    if (allocations_left-- > 0) return true;
    has_run_out = true;
    errno = ENOMEM;
    return false;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
void* __libc_malloc(std::size_t size);
void __libc_free(void* block);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept {
    return latest = may_allocate() ? __libc_malloc(size) : nullptr;
}
/// A block that is freed straight away can be had again.
void free(void* block) noexcept {
    if (block != nullptr && block == std::exchange(latest, nullptr))
        allocations_left += allocations_left == 0 ? 1 : 0;
    __libc_free(block);
}
void* calloc(std::size_t count, std::size_t size) noexcept {
    return may_allocate() ? __libc_calloc(count, size) : nullptr;
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
    return may_allocate() ? __libc_memalign(alignment, size) : nullptr;
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace {

/// Gives the memory back if `step` fails, and takes it once more.
template <typename Step>
auto persist(Step step) {
    auto result = step();
    if (result) return result;
    allocations_left = plenty;
    result = step();
    REQUIRE(result);
    return result;
}

void await_completion(ibv_cq* cq) {
    ibv_wc completion;
    for (int polls = 0; ibv_poll_cq(cq, 1, &completion) <= 0; ++polls) {
        if (polls == 20) allocations_left = plenty;
        usleep(100);
    }
}

void use_verbs(const End& old) {
    End end = old;
    end.channel = persist([&] { return ibv_create_comp_channel(end.context); });
    end.cq = persist([&] { return ibv_create_cq(end.context, 4, nullptr, end.channel, 0); });
    end.mr = persist([&] { return ibv_reg_mr(end.pd, end.buffer, message_size, 0); });
    ibv_qp_init_attr shape{
        .send_cq = end.cq, .recv_cq = end.cq, .cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    end.qp = persist([&] { return ibv_create_qp(end.pd, &shape); });
    const long left = allocations_left.exchange(plenty);
    connect_end(end, end.qp->qp_num);
    post_receive(end);
    allocations_left = left;

    // The second has no key, and so fails.
    for (const std::uint32_t key : {end.mr->lkey, 0U}) {
        ibv_req_notify_cq(end.cq, 0);
        ibv_sge entry{reinterpret_cast<std::uintptr_t>(end.buffer), message_size, key};
        ibv_send_wr request{.sg_list = &entry,
                            .num_sge = 1,
                            .opcode = IBV_WR_SEND,
                            .send_flags = IBV_SEND_SIGNALED};
        ibv_send_wr* bad = nullptr;
        if (ibv_post_send(end.qp, &request, &bad) != 0) break;
        await_completion(end.cq);
    }

    persist([&] { return ibv_destroy_qp(end.qp) == 0; });
    persist([&] { return ibv_dereg_mr(end.mr) == 0; });
    persist([&] { return ibv_destroy_cq(end.cq) == 0; });
    ibv_close_device(end.context);
}

/// Destroying objects gives memory back, so it must work when there is none.
void destroy_many(const End& end) {
    constexpr std::size_t count = 600;
    static ibv_qp* qps[count];  // NOLINT(modernize-avoid-c-arrays)
    static ibv_mr* mrs[count];  // NOLINT(modernize-avoid-c-arrays)
    ibv_qp_init_attr shape{.send_cq = end.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_RC};
    for (ibv_qp*& qp : qps) REQUIRE(qp = ibv_create_qp(end.pd, &shape));
    for (ibv_mr*& mr : mrs) REQUIRE(mr = ibv_reg_mr(end.pd, end.buffer, message_size, 0));
    allocations_left = 0;
    for (ibv_qp* qp : qps) REQUIRE(ibv_destroy_qp(qp) == 0);
    for (ibv_mr* mr : mrs) REQUIRE(ibv_dereg_mr(mr) == 0);
    allocations_left = plenty;
}

}  // namespace

int main() {
    constexpr int has_not_run_out = 3;
    const End end = open_end();
    destroy_many(end);
    bool has_failed = false;
    for (long allowed = 0;; ++allowed) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(20);
            has_run_out = false;
            allocations_left = allowed;
            use_verbs(end);
            _exit(has_run_out ? 0 : has_not_run_out);
        }
        int status = -1;
        waitpid(child, &status, 0);
        if (status == W_EXITCODE(has_not_run_out, 0)) {
            std::printf("done after %ld rounds\n", allowed);
            return has_failed ? 1 : 0;
        }
        if (status == 0) continue;
        std::fprintf(stderr, "with %ld allocations, the wait status is %#x\n", allowed, status);
        has_failed = true;
    }
}
