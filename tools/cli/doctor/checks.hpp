#pragma once

#include <string>

#include "fabric/config/settings.hpp"

// Each returns what it has found, or throws what is missing and the cure. None changes anything.
namespace softhca::cli::checks {

std::string glibc();
std::string kernel();
std::string fabric_folder(const device::Settings& settings);
std::string descriptor_limit();
std::string library(const char* name, const char* debian_package);

std::string roce_port(const transport::IpAddress& address);
std::string io_uring();
std::string segmentation();
std::string socket_buffer();

std::string dpdk_plug_in();
std::string huge_pages();
std::string vfio();
std::string packet_capabilities();

}  // namespace softhca::cli::checks
