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
#include <utility>
#include <vector>

#include "dpdk/ethdev/drivers.hpp"
#include "os/descriptor.hpp"
#include "os/error.hpp"
#include "os/function_ref.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::dpdk {
namespace {

constexpr std::uint64_t reconnect_interval_us = 20'000;

/// A socket that the driver has asked the interrupt thread to watch.
struct InterruptCallback {
    const rte_intr_handle* handle = nullptr;
    rte_intr_callback_fn callback = nullptr;
    void* argument = nullptr;
};
thread_local InterruptCallback last_registered;

/// Removes the socket file of a server that was killed.
void remove_if_stale(const std::string& path) {
    std::error_code missing;
    if (!std::filesystem::is_socket(path, missing)) return;
    sockaddr_un address{AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    const os::Descriptor client(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0));
    const int result = connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address);
    if (result < 0 && errno == ECONNREFUSED) unlink(path.c_str());
}

/// No other driver has sockets of this type.
bool is_memif_socket(int socket) {
    int type = 0;
    socklen_t size = sizeof type;
    return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET;
}

class Memif;

/// The interrupt thread holds this whenever it is awake. It is taken before any Ethdev's mutex.
constinit os::Mutex ports_mutex;
/// Never destroyed, since the interrupt thread outlives main().
auto& memif_ports GUARDED_BY(ports_mutex) = *new std::vector<Memif*>;

class Memif final : public Ethdev {
public:
    Memif(Devargs device, std::size_t mtu, Vlan vlan);
    ~Memif() override;

    /// The interrupt thread calls these as it wakes, and as it goes back to sleep.
    static int pause_all(os::FunctionRef<int()> find_events) ACQUIRE(ports_mutex);
    static void resume_all() RELEASE(ports_mutex);
    static void on_unregistered(const rte_intr_handle* handle) REQUIRES(ports_mutex);
    bool waits_for_peer() const override { return true; }

private:
    void open(const Devargs& device, std::size_t mtu) REQUIRES(ports_mutex);
    void shut_down() REQUIRES(ports_mutex);
    void connect_to_server();
    void connect_later();
    static void on_alarm(void* self) { static_cast<Memif*>(self)->connect_to_server(); }

    bool is_server_;
    std::string socket_name_;
    InterruptCallback listener_;    ///< of a server
    InterruptCallback connection_;  ///< of a client
};

Memif::Memif(Devargs device, std::size_t mtu, Vlan vlan)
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
    device.set_default("bsize", os::text(buffer_size));
    // 256 frames each way stay in the processor's cache.
    device.set_default("rsize", "8");
    // A random address would change when the peer restarts.
    device.set_default("mac", is_server_ ? "02:00:00:00:00:01" : "02:00:00:00:00:02");
    // A probe that fails never releases the device's name, so each attempt uses a new one.
    static unsigned attempts = 0;
    device.name += os::text('_', attempts++);
    if (is_server_ && device.find("socket-abstract") == "no") remove_if_stale(socket_name_);

    const os::LockGuard lock(ports_mutex);
    try {
        open(device, std::min(mtu, buffer_size - header));
    } catch (const os::Error& error) {
        shut_down();
        if (std::string_view(error.what()).find("Failed to setup socket") == std::string::npos)
            throw;
        throw os::Error(EADDRINUSE, "cannot listen on ", socket_name_,
                        "; if another server does, take role=client or another socket=");
    }
}

Memif::~Memif() {
    const os::LockGuard lock(ports_mutex);
    shut_down();
}

void Memif::open(const Devargs& device, std::size_t mtu) {
    last_registered = {};
    probe(device);
    listener_ = last_registered;
    configure({.mtu = mtu});
    memif_ports.push_back(this);
    is_server_ ? start() : connect_to_server();
}

void Memif::shut_down() {
    std::erase(memif_ports, this);
    rte_eal_alarm_cancel(on_alarm, this);
    if (listener_.handle != nullptr) {
        // Ports with different ids share a listener. The driver frees it with the last of them, but
        // leaves it open and watched.
        const auto other_port = std::ranges::find(memif_ports, socket_name_, &Memif::socket_name_);
        if (other_port != memif_ports.end()) {
            (*other_port)->listener_ = listener_;
        } else {
            const os::Descriptor listener(rte_intr_fd_get(listener_.handle));
            rte_intr_callback_unregister(listener_.handle, listener_.callback, listener_.argument);
        }
    }
    close();
}

/// The driver tries to connect only once, as the port starts. So each attempt restarts the port.
void Memif::connect_to_server() {
    stop();
    if (try_start() != 0) return connect_later();
    connection_ = last_registered;
}

void Memif::connect_later() {
    connection_ = {};
    rte_eal_alarm_set(reconnect_interval_us, on_alarm, this);
}

// The analysis cannot follow locks that a loop takes or releases, here and in resume_all().
int Memif::pause_all(os::FunctionRef<int()> find_events) NO_THREAD_SAFETY_ANALYSIS {
    ports_mutex.lock();
    // Events are fetched under the lock, so that none is for a closed port. The ports are paused
    // after that, so that the frames that were sent before a hang-up are set aside.
    const int events = find_events();
    for (Memif* port : memif_ports) port->pause();
    return events;
}

void Memif::resume_all() NO_THREAD_SAFETY_ANALYSIS {
    for (Memif* port : memif_ports) port->resume();
    ports_mutex.unlock();
}

void Memif::on_unregistered(const rte_intr_handle* handle) {
    for (Memif* port : memif_ports) {
        if (port->connection_.handle == handle) port->connect_later();
    }
}

}  // namespace

std::unique_ptr<Ethdev> open_memif(const PortSettings& settings) {
    return std::make_unique<Memif>(settings.device,
                                   settings.mtu.value_or(transport::max_frame_size), settings.vlan);
}

// NOLINTBEGIN(bugprone-reserved-identifier): see eal/wrapped_calls.cpp
extern "C" {

/// Where the interrupt thread sleeps. Nothing else in the plug-in calls it. The locks are held from
/// one call to the next, which the analysis cannot follow.
int __real_epoll_wait(int set, epoll_event* events, int max_events, int timeout);
int __wrap_epoll_wait(int set, epoll_event* events, int max_events, int timeout)
    NO_THREAD_SAFETY_ANALYSIS {
    thread_local bool has_paused = false;
    if (std::exchange(has_paused, true)) Memif::resume_all();
    __real_epoll_wait(set, events, max_events, timeout);
    return Memif::pause_all([&] { return __real_epoll_wait(set, events, max_events, 0); });
}

int __real_rte_intr_callback_register(const rte_intr_handle*, rte_intr_callback_fn, void*);
int __wrap_rte_intr_callback_register(const rte_intr_handle* handle, rte_intr_callback_fn callback,
                                      void* argument) {
    last_registered = {handle, callback, argument};
    return __real_rte_intr_callback_register(handle, callback, argument);
}

/// The driver calls this on the interrupt thread, to give up a connection that was lost or refused.
/// That thread holds ports_mutex, which the analysis cannot see through DPDK.
int __real_rte_intr_callback_unregister_pending(const rte_intr_handle*, rte_intr_callback_fn, void*,
                                                rte_intr_unregister_callback_fn);
int __wrap_rte_intr_callback_unregister_pending(const rte_intr_handle* handle,
                                                rte_intr_callback_fn callback, void* argument,
                                                rte_intr_unregister_callback_fn done)
    NO_THREAD_SAFETY_ANALYSIS {
    Memif::on_unregistered(handle);
    return __real_rte_intr_callback_unregister_pending(handle, callback, argument, done);
}

/// If a client hangs up before the server's hello, the driver closes the socket but leaves it
/// registered, and EAL aborts. So the hello is reported as sent, and the driver learns of the
/// hang-up as it reads.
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
