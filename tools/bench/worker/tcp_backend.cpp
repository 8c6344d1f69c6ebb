#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <string_view>

#include "tools/bench/worker/backend.hpp"
#include "tools/bench/worker/backoff.hpp"

namespace softhca::bench {
namespace {

/// The machine's default may be BBR, whose pacing makes TCP look several times as slow over veth.
/// Reno is the one algorithm that every user may choose, and without loss it holds nothing back.
void choose_congestion_control(int socket) {
    constexpr std::string_view name = "reno";
    os::check(setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), name.size()),
              "cannot set TCP_CONGESTION");
}

os::Descriptor tcp_connection(const BackendEnvironment& environment) {
    const char* const server = address_of(environment.config.setup, 1);
    os::Descriptor own(os::check(socket(AF_INET, SOCK_STREAM, 0), "cannot create a TCP socket"));
    choose_congestion_control(own.get());
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {inet_addr(server)}};
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (environment.config.side() == 0) {
        address = environment.peer.receive<sockaddr_in>();
        os::check(connect(own.get(), name, size), "cannot connect to ", server);
        return own;
    }
    os::check(bind(own.get(), name, size), "cannot bind to ", server);
    os::check(listen(own.get(), 1), "cannot listen on ", server);
    os::check(getsockname(own.get(), name, &size), "cannot name a TCP socket");
    environment.peer.send(address);
    return os::Descriptor(os::check(accept(own.get(), nullptr, nullptr), "cannot accept"));
}

/// TCP, tuned for each pattern: a ping-pong polls and sets TCP_NODELAY, and a stream blocks and
/// coalesces.
class TcpBackend final : public Backend {
public:
    explicit TcpBackend(const BackendEnvironment& environment)
        : environment_(environment), socket_(tcp_connection(environment)) {}

    void begin(const Job& job) override {
        size_ = job.size;
        const bool is_stream = job.pattern == Pattern::stream;
        receive_flags_ = is_stream || job.sleeps ? 0 : MSG_DONTWAIT;
        set_no_delay(!is_stream);
    }

    void send() override {
        for (transport::Bytes rest = environment_.send_buffer.first(size_); !rest.empty();) {
            const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
            rest = rest.subspan(os::check(sent, "cannot send over TCP"));
        }
    }

    void receive() override {
        for (transport::MutableBytes rest = environment_.receive_buffer.first(size_);
             !rest.empty();) {
            const ssize_t received = recv(socket_.get(), rest.data(), rest.size(), receive_flags_);
            if (received == 0) throw PeerClosed();
            if (received < 0 && errno == EAGAIN) {
                backoff_.note_empty_poll();
            } else {
                backoff_.note_work();
                rest = rest.subspan(os::check(received, "cannot receive over TCP"));
            }
        }
    }

    void flush() override { set_no_delay(true); }

private:
    void set_no_delay(bool is_on) {
        const int value = is_on ? 1 : 0;
        os::check(setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &value, sizeof value),
                  "cannot set TCP_NODELAY");
    }

    const BackendEnvironment& environment_;
    os::Descriptor socket_;
    std::size_t size_ = 0;
    int receive_flags_ = 0;
    Backoff backoff_{environment_.pair_state, environment_.config.side(), true};
};

}  // namespace

std::unique_ptr<Backend> connect_tcp(const BackendEnvironment& environment) {
    return std::make_unique<TcpBackend>(environment);
}

}  // namespace softhca::bench
