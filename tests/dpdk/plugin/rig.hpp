#pragma once

#include <gmock/gmock.h>
#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/link/network_port.hpp"
#include "tests/support/network_host.hpp"
#include "tests/support/process.hpp"

namespace softhca::tests {

inline const std::string one = "198.51.100.1";
inline const std::string two = "198.51.100.2";
inline const std::string nobody = "198.51.100.9";
inline const std::string wire = "net_af_packet0,iface=wire";
inline const std::string xdp_wire = "net_af_xdp0,iface=wire";

/// Runs part of a test in a child process, since DPDK starts only once in each. The test fails
/// unless that part succeeds.
class Fork {
public:
    explicit Fork(const std::function<void()>& part);
    Fork(const Fork&) = delete;
    Fork& operator=(const Fork&) = delete;
    ~Fork();

    void kill();

private:
    pid_t pid_;
};

/// Tells the other processes of a test that something has happened.
class Cue {
public:
    Cue();
    void give() const;
    bool given() const;
    bool wait() const {
        return eventually([this] { return given(); });
    }

private:
    os::Descriptor event_;
};

/// Two hosts, each with an interface "wire" that has no address.
class Veth : public testing::Test {
protected:
    void SetUp() override;

    std::unique_ptr<Host> left, right;
};

/// The same where af_xdp can work.
class XdpVeth : public Veth {
protected:
    void SetUp() override;
};

/// Why af_xdp cannot work here; empty if it can.
std::string obstacle_to_xdp();

transport::IpAddress parsed(const std::string& address);

/// A memif device on a socket that no other test uses.
std::string memif_device(const std::string& role);

/// The plug-in's port, with frames that carry a number.
class Endpoint {
public:
    /// The last address may end in /LEN.
    Endpoint(const std::string& device, const std::vector<std::string>& addresses,
             const std::string& eal_arguments = "");

    /// Why it did not open; empty if it did.
    std::string why;
    std::unique_ptr<device::NetworkPort> port;
    std::uint8_t traffic_class = 0;

    /// Commits a UDP datagram for port 4791, from our first address of that family.
    bool offer(const std::string& to, std::uint32_t number, std::size_t size = 64,
               transport::Traffic traffic = transport::Traffic::data);
    /// Offers frames 0 to `count` - 1, waiting for room where there is none.
    void send(const std::string& to, std::uint32_t count, std::size_t size = 64);
    /// Moves frames until `condition` holds.
    bool poll_until(const std::function<bool()>& condition);
    /// The same, but it moves frames only when the port's interrupt has come.
    bool sleep_until(const std::function<bool()>& condition);
    /// Moves frames while a command runs, and returns what it printed.
    std::string serve(const Command& command);
    /// Whether frames 0 to `count` - 1 arrive next, whole and in order.
    testing::AssertionResult receives(std::uint32_t count, std::size_t size = 64);

    struct Arrival {
        std::uint32_t number;
        std::size_t size;
    };
    std::vector<Arrival> arrivals;

private:
    /// Returns whether frames have arrived.
    bool poll();

    std::vector<transport::IpAddress> addresses_;
};

/// Moves this process to `host`, and opens a port there. Earlier ports stay where they are.
std::unique_ptr<Endpoint> open_on(const Host& host, const std::string& device,
                                  const std::vector<std::string>& addresses);

/// Whether a frame gets from one port to another, as the next that arrives there.
bool reaches(Endpoint& from, Endpoint& to, const std::string& address, std::size_t size = 64);

}  // namespace softhca::tests
