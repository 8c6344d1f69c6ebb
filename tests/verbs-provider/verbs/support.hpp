// Verbs for tests. A helper whose own call fails throws, which fails the test.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "tests/support/process.hpp"

namespace softhca::tests {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Objects

struct Destroy {
    void operator()(ibv_context* context) const { EXPECT_EQ(ibv_close_device(context), 0); }
    void operator()(ibv_pd* pd) const { EXPECT_EQ(ibv_dealloc_pd(pd), 0); }
    void operator()(ibv_mr* mr) const { EXPECT_EQ(ibv_dereg_mr(mr), 0); }
    void operator()(ibv_cq* cq) const { EXPECT_EQ(ibv_destroy_cq(cq), 0); }
    void operator()(ibv_qp* qp) const { EXPECT_EQ(ibv_destroy_qp(qp), 0); }
    void operator()(ibv_srq* srq) const { EXPECT_EQ(ibv_destroy_srq(srq), 0); }
    void operator()(ibv_ah* ah) const { EXPECT_EQ(ibv_destroy_ah(ah), 0); }
    void operator()(ibv_mw* mw) const { EXPECT_EQ(ibv_dealloc_mw(mw), 0); }
    void operator()(ibv_dm* dm) const { EXPECT_EQ(ibv_free_dm(dm), 0); }
    void operator()(ibv_td* td) const { EXPECT_EQ(ibv_dealloc_td(td), 0); }
    void operator()(ibv_xrcd* xrcd) const { EXPECT_EQ(ibv_close_xrcd(xrcd), 0); }
    void operator()(ibv_comp_channel* channel) const {
        EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
    }
};

template <typename T>
using Handle = std::unique_ptr<T, Destroy>;

/// Throws unless `error` is 0.
void must(int error, const char* what);

template <typename T>
Handle<T> own(T* object) {
    if (object == nullptr) must(errno != 0 ? errno : EIO, "creating an object");
    return Handle<T>(object);
}

/// The errno of a creation, or 0 if it gave an object, which is then leaked.
inline int error_of(const void* created) {
    return created == nullptr ? errno : 0;
}

/// An open device with a PD.
struct Device {
    explicit Device(int index = 0);

    Handle<ibv_cq> create_cq(int entries, ibv_comp_channel* channel = nullptr) const;
    ibv_device_attr limits() const;
    ibv_port_attr port() const;

    Handle<ibv_context> context;
    Handle<ibv_pd> pd;
};

// Memory

using Data = std::vector<std::uint8_t>;

inline constexpr int remote_access =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr int full_access = IBV_ACCESS_LOCAL_WRITE | remote_access;

struct Remote {
    std::uint64_t address = 0;
    std::uint32_t key = 0;
};

/// Registered memory, zeroed at first.
struct Buffer {
    Buffer(const Device& device, std::size_t size, int access = full_access)
        : Buffer(device.pd.get(), size, access) {}
    Buffer(ibv_pd* pd, std::size_t size, int access = full_access);

    /// With noise that depends on the seed.
    void fill(unsigned seed = 1);
    bool is_zero() const { return bytes == Data(bytes.size()); }
    std::uint64_t& word(std::size_t index = 0);

    ibv_sge all() const { return part(0, bytes.size()); }
    ibv_sge part(std::size_t offset, std::size_t length) const;
    Remote remote(std::size_t offset = 0) const { return {part(offset, 0).addr, mr->rkey}; }

    Data bytes;
    Handle<ibv_mr> mr;
};

/// A registered mapping, which costs no memory until it is used.
struct SparseBuffer {
    SparseBuffer(const Device& device, std::size_t length,
                 int access = full_access | IBV_ACCESS_ON_DEMAND);
    SparseBuffer(const SparseBuffer&) = delete;
    ~SparseBuffer();

    /// Unmaps what lies beyond `length`, which stays registered.
    void truncate(std::size_t length);

    ibv_sge part(std::size_t offset, std::size_t length) const;
    Remote remote(std::size_t offset = 0) const { return {part(offset, 0).addr, mr->rkey}; }

    std::size_t size;
    std::uint8_t* bytes;
    Handle<ibv_mr> mr;
};

// Queue pairs

inline constexpr std::uint32_t usual_qkey = 0x1234;

/// Whom a datagram is for.
struct Addressee {
    ibv_ah* ah = nullptr;
    std::uint32_t qpn = 0;
    std::uint32_t qkey = usual_qkey;
};

struct Request {
    ibv_wr_opcode opcode = IBV_WR_SEND;
    std::vector<ibv_sge> local;
    Remote remote;
    std::uint64_t id = 0;
    unsigned flags = IBV_SEND_SIGNALED;
    std::uint32_t immediate = 0;  ///< or the key to invalidate
    std::uint64_t compare_add = 0;
    std::uint64_t swap = 0;
    Addressee to;
    std::uint32_t xrc_srq = 0;
    decltype(ibv_send_wr::bind_mw) binding{};
};

struct QpOptions {
    ibv_qp_cap capacity{64, 64, 4, 4, 64};
    int cq_entries = 256;
    ibv_comp_channel* channel = nullptr;
    ibv_cq* shared_cq = nullptr;  ///< in place of one of its own
    bool signals_all = false;
    unsigned access = remote_access;
    ibv_mtu mtu = IBV_MTU_1024;
    std::uint8_t gid_index = 1;
    std::uint8_t timeout = 18;  ///< a second, so that a busy machine causes no retry
    std::uint8_t retries = 7;
    std::uint8_t rnr_retries = 7;
    std::uint8_t rd_atomic = 16;
    ibv_qp_type type = IBV_QPT_RC;
    ibv_pd* pd = nullptr;  ///< in place of the device's
    ibv_srq* srq = nullptr;
    ibv_xrcd* xrcd = nullptr;
    std::uint64_t send_operations = 0;  ///< for the ibv_wr_* calls
};

/// Gives up on a silent peer within milliseconds.
inline constexpr QpOptions impatient{.timeout = 10, .retries = 2};

struct QpAddress {
    ibv_gid gid;
    std::uint32_t qpn;
};

/// The arguments of ibv_modify_qp.
struct Transition {
    ibv_qp_attr attributes;
    int mask;
};

/// A QP and the CQ of both its queues. It starts in RESET.
struct Qp {
    explicit Qp(const Device& device, const QpOptions& wanted = {});

    QpAddress address() const;
    /// What leads to `state` from the one before it.
    Transition transition(ibv_qp_state state, const QpAddress& peer = {}) const;
    int try_modify(Transition change) const;
    void enter(ibv_qp_state state, const QpAddress& peer = {}) const;
    void connect(const QpAddress& peer) const;
    ibv_qp_attr query() const;
    ibv_qp_state state() const { return query().qp_state; }

    int try_post(Request request) const;
    int try_receive(std::vector<ibv_sge> list = {}, std::uint64_t id = 0) const;
    void post(const Request& request) const { must(try_post(request), "ibv_post_send"); }
    void receive(const std::vector<ibv_sge>& list = {}, std::uint64_t id = 0) const {
        must(try_receive(list, id), "ibv_post_recv");
    }
    ibv_wc next() const;
    /// Posts, and waits for the next completion.
    ibv_wc perform(const Request& request) const;

    QpOptions options;
    Handle<ibv_cq> own_cq;
    ibv_cq* cq;
    Handle<ibv_qp> qp;
};

/// Two QPs, connected to each other.
struct Pair {
    explicit Pair(const Device& device, const QpOptions& both = {}) : Pair(device, both, both) {}
    Pair(const Device& device, const QpOptions& for_a, const QpOptions& for_b);

    Qp a;
    Qp b;
};

Handle<ibv_srq> create_srq(ibv_pd* pd, std::uint32_t depth = 16);
int try_receive(ibv_srq* srq, std::vector<ibv_sge> list = {}, std::uint64_t id = 0);

// Completions and events

/// Polls until there is one.
ibv_wc next_completion(ibv_cq* cq);
/// Those that are there now.
std::vector<ibv_wc> completions_in(ibv_cq* cq);

::testing::Matcher<ibv_wc> Completed(ibv_wc_status status, std::uint64_t id = 0);
inline ::testing::Matcher<ibv_wc> Succeeded(std::uint64_t id = 0) {
    return Completed(IBV_WC_SUCCESS, id);
}

bool is_readable(int descriptor, std::chrono::milliseconds limit = {});
/// These wait for an event and acknowledge it.
ibv_async_event next_async_event(const Device& device);
ibv_cq* next_cq_event(ibv_comp_channel* channel);

/// Of the first device.
std::uint64_t hw_counter(const std::string& name);

// The process and its neighbours

/// Takes this process's standard error for as long as it lives.
class Messages {
public:
    Messages();
    Messages(const Messages&) = delete;
    ~Messages();

    std::vector<std::string> lines() const;

private:
    os::Descriptor saved_;
    os::Descriptor file_;
};

/// Carries plain values between a test and its peer.
class SideChannel {
public:
    template <typename T>
    void tell(const T& value) const {
        send(&value, sizeof value);
    }
    template <typename T>
    T hear() const {
        T value{};
        receive(&value, sizeof value);
        return value;
    }
    /// Returns once the other side has called it too.
    void meet() const {
        tell('.');
        hear<char>();
    }
    /// Returns once the QPs of both sides are ready.
    void connect(const Qp& qp) const;

protected:
    os::Descriptor socket_;

private:
    void send(const void* bytes, std::size_t size) const;
    void receive(void* bytes, std::size_t size) const;
};

/// A forked process, killed on destruction. It exits with 1 if an expectation fails in it.
/// ThreadSanitizer lets it have QPs only if this process had none at the fork.
class Peer : public SideChannel {
public:
    explicit Peer(const std::function<void(const SideChannel&)>& body);
    Peer(const Peer&) = delete;
    ~Peer() { kill(); }

    /// The exit status, as a shell gives it.
    int wait();
    void kill();
    /// Returns once it has stopped.
    void stop() const;
    void resume() const;

private:
    pid_t pid_ = 0;
};

/// Runs the current test anew with these options of `softhca run`. Returns false in that run.
bool rerun_with(const Command& options);

/// `softhca fault` on this process's fabric.
void change_faults(const Command& words);

class VerbsTest : public ::testing::Test {
protected:
    Device device;
};

}  // namespace softhca::tests

void PrintTo(const ibv_wc& completion, std::ostream* out);
