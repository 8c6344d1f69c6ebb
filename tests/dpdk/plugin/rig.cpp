#include "tests/dpdk/plugin/rig.hpp"

#include <dlfcn.h>
#include <linux/bpf.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <random>

#include "os/error.hpp"

namespace softhca::tests {
namespace {

using transport::IpAddress;

/// Drawn before any fork, so that all processes of a test agree.
const unsigned run_id = std::random_device()();

void put16(std::uint8_t* out, std::size_t value) {
    out[0] = static_cast<std::uint8_t>(value >> 8);
    out[1] = static_cast<std::uint8_t>(value);
}

/// Sound enough that a kernel which sees it looks for the UDP port.
void write_datagram(std::uint8_t* out, std::size_t size, const IpAddress& from, const IpAddress& to,
                    std::uint8_t traffic_class) {
    std::memset(out, 0, size);
    const std::size_t header = to.is_v4() ? 20 : 40;
    std::ranges::copy(from.raw(), out + header - 2 * to.raw().size());
    std::ranges::copy(to.raw(), out + header - to.raw().size());
    if (to.is_v4()) {
        put16(out, 0x4500 | traffic_class);
        put16(out + 2, size);
        put16(out + 8, 64 << 8 | 17);
        std::size_t sum = 0;
        for (std::size_t i = 0; i < header; i += 2) sum += out[i] << 8 | out[i + 1];
        put16(out + 10, ~(sum % 0xffff));
    } else {
        put16(out, 0x6000 | traffic_class << 4);
        put16(out + 4, size - header);
        put16(out + 6, 17 << 8 | 64);
    }
    put16(out + header + 2, 4791);
    put16(out + header + 4, size - header);
}

}  // namespace

IpAddress parsed(const std::string& address) {
    return IpAddress::parse(address.substr(0, address.find('/'))).value_or(IpAddress{});
}

Fork::Fork(const std::function<void()>& part) {
    std::fflush(stdout);
    pid_ = os::check(fork(), "fork");
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    EXPECT_NO_THROW(part());
    std::fflush(stdout);
    _exit(testing::Test::HasFailure() ? 1 : 0);
}

Fork::~Fork() {
    if (pid_ == 0) return;
    int status = -1;
    waitpid(pid_, &status, 0);
    EXPECT_EQ(status, 0) << "in a child process";
}

void Fork::kill() {
    ::kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
}

Cue::Cue() : event_(os::check(eventfd(0, EFD_CLOEXEC), "eventfd")) {}

void Cue::give() const {
    eventfd_write(event_.get(), 1);
}

bool Cue::given() const {
    pollfd readable{event_.get(), POLLIN};
    return ::poll(&readable, 1, 0) == 1;
}

void Veth::SetUp() {
    if (!Host::is_possible()) GTEST_SKIP() << "making network namespaces and veth pairs takes root";
    left = std::make_unique<Host>();
    right = std::make_unique<Host>();
    left->shell(os::text("ip link add wire type veth peer name wire netns ", right->pid()));
    for (const auto* host : {left.get(), right.get()}) {
        host->shell("ip link set wire addrgenmode none; ip link set wire up");
    }
}

std::string obstacle_to_xdp() {
    if (!os::Descriptor(socket(AF_XDP, SOCK_RAW, 0))) return "AF_XDP sockets cannot be opened here";
    // This takes privileges that root lacks in a user namespace, and in most containers.
    bpf_attr first_program;
    std::memset(&first_program, 0, sizeof first_program);
    if (syscall(SYS_bpf, BPF_PROG_GET_NEXT_ID, &first_program, sizeof first_program) < 0 &&
        errno != ENOENT)
        return "BPF programs cannot be loaded here";
    return "";
}

void XdpVeth::SetUp() {
    if (const std::string why = obstacle_to_xdp(); !why.empty()) GTEST_SKIP() << why;
    Veth::SetUp();
}

std::string memif_device(const std::string& role) {
    const char* const test = testing::UnitTest::GetInstance()->current_test_info()->name();
    return os::text("net_memif0,role=", role, ",socket=", run_id, test);
}

Endpoint::Endpoint(const std::string& device, const std::vector<std::string>& addresses,
                   const std::string& eal_arguments) {
    for (const std::string& address : addresses) addresses_.push_back(parsed(address));
    void* const plugin = dlopen(SOFTHCA_LIB_DIR "/libsofthca-dpdk.so", RTLD_NOW);
    if (plugin == nullptr) throw os::Error(ENOENT, dlerror());
    const auto open_port = reinterpret_cast<device::OpenPort*>(dlsym(plugin, "softhca_open_port"));
    device::PortOptions options{device, eal_arguments, addresses_};
    if (const std::size_t slash = addresses.back().find('/'); slash != std::string::npos) {
        options.prefix_length = static_cast<std::uint8_t>(std::stoi(&addresses.back()[slash + 1]));
    }
    port.reset(open_port(options, why));
}

bool Endpoint::offer(const std::string& to, std::uint32_t number, std::size_t size,
                     transport::Traffic traffic) {
    if (!port) throw os::Error(ENODEV, why);
    std::uint8_t* const room = port->reserve(size, traffic);
    if (room == nullptr) return false;
    const IpAddress destination = parsed(to);
    write_datagram(room, size,
                   *std::ranges::find(addresses_, destination.is_v4(), &IpAddress::is_v4),
                   destination, traffic_class);
    std::memcpy(room + size - sizeof number, &number, sizeof number);
    port->commit();
    return true;
}

void Endpoint::send(const std::string& to, std::uint32_t count, std::size_t size) {
    for (std::uint32_t number = 0; number < count; ++number) {
        ASSERT_TRUE(offer(to, number, size) || poll_until([&] { return offer(to, number, size); }));
        // Only so many frames can wait for a neighbour's address.
        if (number == 0) {
            ASSERT_TRUE(poll_until([&] { return port->flush(); }));
        }
    }
    ASSERT_TRUE(poll_until([&] { return port->flush(); }));
}

bool Endpoint::poll() {
    if (!port) throw os::Error(ENODEV, why);
    port->flush();
    std::array<transport::Bytes, 32> frames;
    const std::size_t count = port->receive(frames);
    for (const transport::Bytes frame : std::span(frames).first(count)) {
        Arrival& arrival = arrivals.emplace_back(Arrival{0, frame.size()});
        std::memcpy(&arrival.number, frame.last(4).data(), 4);
    }
    if (count == 0) usleep(50);
    return count > 0;
}

bool Endpoint::poll_until(const std::function<bool()>& condition) {
    const auto limit = std::chrono::steady_clock::now() + default_limit;
    do {
        poll();
        if (condition()) return true;
    } while (std::chrono::steady_clock::now() < limit);
    return false;
}

bool Endpoint::sleep_until(const std::function<bool()>& condition) {
    if (!port) throw os::Error(ENODEV, why);
    while (!condition()) {
        port->enable_interrupt();
        pollfd interrupt{port->descriptor(), POLLIN};
        if (::poll(&interrupt, 1, std::chrono::milliseconds(default_limit).count()) != 1)
            return false;
        port->acknowledge_interrupt();
        while (poll()) continue;
    }
    return true;
}

std::string Endpoint::serve(const Command& command) {
    Process process(command);
    EXPECT_TRUE(poll_until([&] { return process.wait(std::chrono::seconds(0)).has_value(); }));
    return process.output();
}

testing::AssertionResult Endpoint::receives(std::uint32_t count, std::size_t size) {
    if (!poll_until([&] { return arrivals.size() >= count; })) {
        return testing::AssertionFailure() << "only " << arrivals.size() << " frames arrived";
    }
    for (std::uint32_t i = 0; i < count; ++i) {
        if (arrivals[i].number == i && arrivals[i].size == size) continue;
        return testing::AssertionFailure() << "in place of frame " << i << " came frame "
                                           << arrivals[i].number << " of size " << arrivals[i].size;
    }
    arrivals.erase(arrivals.begin(), arrivals.begin() + count);
    return testing::AssertionSuccess();
}

std::unique_ptr<Endpoint> open_on(const Host& host, const std::string& device,
                                  const std::vector<std::string>& addresses) {
    host.move_in();
    auto end = std::make_unique<Endpoint>(device, addresses);
    if (!end->port) throw os::Error(ENODEV, end->why);
    return end;
}

bool reaches(Endpoint& from, Endpoint& to, const std::string& address, std::size_t size) {
    static std::uint32_t number = 1000;
    from.offer(address, ++number, size);
    const bool arrived =
        to.poll_until([&] { return from.poll_until([] { return true; }) && !to.arrivals.empty(); });
    const auto arrivals = std::exchange(to.arrivals, {});
    return arrived && arrivals[0].number == number && arrivals[0].size == size;
}

}  // namespace softhca::tests
