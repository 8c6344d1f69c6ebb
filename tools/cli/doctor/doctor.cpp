#include "tools/cli/doctor/doctor.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <functional>

#include "tools/cli/doctor/checks.hpp"
#include "tools/cli/doctor/self_test.hpp"

namespace softhca::cli {
namespace {

class Checklist {
public:
    /// `check` returns what it found, or throws what is missing and the cure.
    void add(std::string_view subject, bool is_needed, const std::function<std::string()>& check) {
        try {
            print("ok", subject, check());
        } catch (const std::exception& error) {
            print(is_needed ? "FAIL" : "note", subject, error.what());
            failures_ += is_needed ? 1 : 0;
        }
    }

    int failures() const { return failures_; }

private:
    static void print(std::string_view verdict, std::string_view subject, std::string_view text) {
        fmt::print("  {:<5} {:<14} {}\n", verdict, subject, text);
        std::fflush(stdout);  // the next check may take a while
    }

    int failures_ = 0;
};

constexpr bool needed = true;
constexpr bool helpful = false;

void examine_basics(Checklist& list, const device::Settings& settings) {
    fmt::print("Every link\n");
    list.add("glibc", needed, checks::glibc);
    list.add("kernel", needed, checks::kernel);
    list.add("fabric", needed, [&] { return checks::fabric_folder(settings); });
    list.add("descriptors", helpful, checks::descriptor_limit);
    list.add("libibverbs", needed,
             [] { return checks::library("libibverbs.so.1", "libibverbs1"); });
    list.add("librdmacm", helpful, [] { return checks::library("librdmacm.so.1", "librdmacm1"); });
    list.add("self-test", needed, run_self_test);
}

void examine_udp(Checklist& list, const device::Settings& settings) {
    fmt::print("The UDP link\n");
    std::vector<device::Settings::Address> addresses = settings.addresses;
    if (addresses.empty() || settings.link == device::LinkKind::dpdk) {
        addresses = {{*transport::IpAddress::parse("127.0.0.1")}};
    }
    for (const auto& address : addresses) {
        list.add("port 4791", settings.link == device::LinkKind::udp,
                 [&] { return checks::roce_port(address.ip); });
    }
    list.add("io_uring", helpful, checks::io_uring);
    list.add("GSO", helpful, checks::segmentation);
    list.add("socket buffer", helpful, checks::socket_buffer);
}

void examine_dpdk(Checklist& list, const device::Settings& settings) {
    const std::string_view name = settings.link_device;
    const bool is_pci = !name.empty() && !name.starts_with("net_");
    fmt::print("The DPDK link\n");
    list.add("plug-in", settings.link == device::LinkKind::dpdk, checks::dpdk_plug_in);
    list.add("huge pages", is_pci, checks::huge_pages);
    list.add("vfio", helpful, checks::vfio);  // a uio driver will do instead
    list.add("af_packet", name.starts_with("net_af_packet"), checks::packet_capabilities);
}

}  // namespace

int examine_machine(const device::Settings& settings) {
    Checklist list;
    examine_basics(list, settings);
    examine_udp(list, settings);
    examine_dpdk(list, settings);
    if (list.failures() == 0) {
        fmt::print("softhca works here. A note concerns speed, or a part that is optional.\n");
        return 0;
    }
    fmt::print("{} of the checks failed.\n", list.failures());
    return 1;
}

}  // namespace softhca::cli
