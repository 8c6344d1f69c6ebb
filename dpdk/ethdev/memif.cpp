// A port to another process, through shared memory.
//
// The driver connects and disconnects on EAL's interrupt thread, with no regard for bursts: when
// the peer leaves, it unmaps the rings under them, along with the peer's last frames. So that
// thread runs only while every memif port is paused, and not while one is opened or closed.

#include <rte_alarm.h>
#include <rte_interrupts.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "dpdk/ethdev/drivers.hpp"
#include "os/descriptor.hpp"
#include "os/error.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::dpdk {
namespace {

constexpr std::uint64_t microseconds_between_calls = 20'000;

/// A socket that the driver has asked the interrupt thread to watch.
struct Watch {
    const rte_intr_handle* handle = nullptr;
    rte_intr_callback_fn callback = nullptr;
    void* argument = nullptr;
};
thread_local Watch last_watch;

/// Removes the socket file of a server that was killed.
void remove_if_stale(const std::string& path) {
    std::error_code missing;
    if (!std::filesystem::is_socket(path, missing)) return;
    sockaddr_un address{AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    const os::Descriptor caller(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0));
    const int result = connect(caller.get(), reinterpret_cast<sockaddr*>(&address), sizeof address);
    if (result < 0 && errno == ECONNREFUSED) unlink(path.c_str());
}

/// No other driver has sockets of this type.
bool is_memif_socket(int socket) {
    int type = 0;
    socklen_t size = sizeof type;
    return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET;
}

class Memif final : public Ethdev {
public:
    Memif(DeviceName device, std::size_t mtu, Vlan vlan);
    ~Memif() override;

    /// For the interrupt thread, as it wakes and as it goes back to sleep.
    static int pause_all(const std::function<int()>& find_events);
    static void resume_all();
    static void on_unwatched(const rte_intr_handle* handle);
    bool waits_for_peer() const override { return true; }

private:
    void open(const DeviceName& device, std::size_t mtu);
    void shut();
    void call_server();
    void call_server_later();
    static void on_alarm(void* self) { static_cast<Memif*>(self)->call_server(); }

    static inline std::mutex gate;
    /// Never destroyed, since the interrupt thread outlives main().
    static inline auto& all = *new std::vector<Memif*>;

    bool is_server_;
    std::string socket_name_;
    Watch listener_;    ///< of a server
    Watch connection_;  ///< of a client
};

Memif::Memif(DeviceName device, std::size_t mtu, Vlan vlan)
    : Ethdev(vlan),
      is_server_(device.find("role") == "server"),
      socket_name_(device.find("socket").value_or("/run/memif.sock")) {
    device.allow_only({"role", "socket", "socket-abstract", "id", "bsize", "rsize", "mac", "secret",
                       "zero-copy"});
    if (!is_server_ && device.find("role").value_or("client") != "client") {
        throw os::Error(EINVAL, "one end takes role=server, and the other role=client");
    }
    constexpr std::size_t header = Vlan::tagged_header_size;
    const std::size_t buffer_size = device.number("bsize", RTE_CACHE_LINE_ROUNDUP(mtu + header));
    if (buffer_size <= header) throw os::Error(EINVAL, "bsize= must hold a frame; or leave it out");
    device.suggest("bsize", os::text(buffer_size));
    // 256 frames each way stay in the processor's cache.
    device.suggest("rsize", "8");
    // A random address would change when the peer restarts.
    device.suggest("mac", is_server_ ? "02:00:00:00:00:01" : "02:00:00:00:00:02");
    // A probe that fails never gives back its name.
    static unsigned attempts = 0;
    device.name += os::text('_', attempts++);
    if (is_server_ && device.find("socket-abstract") == "no") remove_if_stale(socket_name_);

    const std::scoped_lock lock(gate);
    try {
        open(device, std::min(mtu, buffer_size - header));
    } catch (const os::Error& error) {
        shut();
        if (std::string_view(error.what()).find("Failed to setup socket") == std::string::npos)
            throw;
        throw os::Error(EADDRINUSE, "cannot listen on ", socket_name_,
                        "; if another server does, take role=client or another socket=");
    }
}

Memif::~Memif() {
    const std::scoped_lock lock(gate);
    shut();
}

void Memif::open(const DeviceName& device, std::size_t mtu) {
    last_watch = {};
    probe(device);
    listener_ = last_watch;
    configure(mtu);
    all.push_back(this);
    is_server_ ? start() : call_server();
}

void Memif::shut() {
    std::erase(all, this);
    rte_eal_alarm_cancel(on_alarm, this);
    if (listener_.handle != nullptr) {
        // Ports with different ids share a listener. The driver frees it with the last of them, but
        // leaves it open and watched.
        const auto heir = std::ranges::find(all, socket_name_, &Memif::socket_name_);
        if (heir != all.end()) {
            (*heir)->listener_ = listener_;
        } else {
            const os::Descriptor listener(rte_intr_fd_get(listener_.handle));
            rte_intr_callback_unregister(listener_.handle, listener_.callback, listener_.argument);
        }
    }
    close();
}

/// The driver calls only once, as the port starts.
void Memif::call_server() {
    stop();
    if (try_start() != 0) return call_server_later();
    connection_ = last_watch;
}

void Memif::call_server_later() {
    connection_ = {};
    rte_eal_alarm_set(microseconds_between_calls, on_alarm, this);
}

int Memif::pause_all(const std::function<int()>& find_events) {
    gate.lock();
    // In this order: no event is of a port that has closed, and no frame sent before one is missed.
    const int events = find_events();
    for (Memif* port : all) port->pause();
    return events;
}

void Memif::resume_all() {
    for (Memif* port : all) port->resume();
    gate.unlock();
}

void Memif::on_unwatched(const rte_intr_handle* handle) {
    for (Memif* port : all) {
        if (port->connection_.handle == handle) port->call_server_later();
    }
}

}  // namespace

std::unique_ptr<Ethdev> open_memif(const Settings& settings) {
    return std::make_unique<Memif>(settings.device,
                                   settings.mtu.value_or(transport::max_frame_size), settings.vlan);
}

// NOLINTBEGIN(bugprone-reserved-identifier): see eal/guest.cpp
extern "C" {

/// Where the interrupt thread sleeps. Nothing else in the plug-in calls it.
int __real_epoll_wait(int set, epoll_event* events, int most, int timeout);
int __wrap_epoll_wait(int set, epoll_event* events, int most, int timeout) {
    thread_local bool has_paused = false;
    if (std::exchange(has_paused, true)) Memif::resume_all();
    __real_epoll_wait(set, events, most, timeout);
    return Memif::pause_all([&] { return __real_epoll_wait(set, events, most, 0); });
}

int __real_rte_intr_callback_register(const rte_intr_handle*, rte_intr_callback_fn, void*);
int __wrap_rte_intr_callback_register(const rte_intr_handle* handle, rte_intr_callback_fn callback,
                                      void* argument) {
    last_watch = {handle, callback, argument};
    return __real_rte_intr_callback_register(handle, callback, argument);
}

/// How the driver, on the interrupt thread, gives up a connection that was lost or refused.
int __real_rte_intr_callback_unregister_pending(const rte_intr_handle*, rte_intr_callback_fn, void*,
                                                rte_intr_unregister_callback_fn);
int __wrap_rte_intr_callback_unregister_pending(const rte_intr_handle* handle,
                                                rte_intr_callback_fn callback, void* argument,
                                                rte_intr_unregister_callback_fn done) {
    Memif::on_unwatched(handle);
    return __real_rte_intr_callback_unregister_pending(handle, callback, argument, done);
}

/// If a caller has left before its greeting, the server closes the socket but leaves it watched,
/// and EAL aborts. So the greeting seems to go out, and the driver learns of the hang-up as it
/// reads.
ssize_t __real_sendmsg(int socket, const msghdr* message, int flags);
ssize_t __wrap_sendmsg(int socket, const msghdr* message, int flags) {
    const ssize_t sent = __real_sendmsg(socket, message, flags);
    if (sent >= 0 || (errno != EPIPE && errno != ECONNRESET) || !is_memif_socket(socket))
        return sent;
    return static_cast<ssize_t>(message->msg_iov->iov_len);
}
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace softhca::dpdk
