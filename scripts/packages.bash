# The Debian packages that softhca needs, by purpose. The scripts source this file.

declare -A packages=(
  [core]="g++ cmake ninja-build pkg-config
          libboost-dev libcli11-dev libfmt-dev libibverbs-dev liburing-dev
          libtomlplusplus-dev nlohmann-json3-dev"
  [dpdk]="libdpdk-dev libbsd-dev libnuma-dev"
  [programs]="ibverbs-utils perftest iproute2"
  [tests]="libgtest-dev libgmock-dev libbenchmark-dev librdmacm-dev dapl2-utils python3
           gdb iputils-ping libjemalloc2 libtcmalloc-minimal4 nftables rdmacm-utils valgrind
           libibumad-dev infiniband-diags opensm tcpdump"
  [middleware]="iproute2 libfabric-bin libgloo-dev libopenmpi-dev openmpi-bin"
  [java]="default-jdk-headless junit5 librdmacm-dev rdmacm-utils"
  [package]="dpkg-dev file"
  [lint]="clang-format clang-tidy-22 shellcheck checkstyle git"
  [fuzz]="clang libclang-rt-dev llvm"
)

# install_packages PURPOSE...: installs those that are missing, and needs root only then.
install_packages() {
  local purpose package wanted=() missing=() as_root=()
  for purpose; do
    for package in ${packages[$purpose]}; do wanted+=("$package"); done
  done
  if ! command -v dpkg-query >/dev/null; then
    echo "This system has no dpkg. Assuming that it has its own versions of: ${wanted[*]}" >&2
    return
  fi
  for package in "${wanted[@]}"; do
    [[ $(dpkg-query -Wf '${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  # One broken source fails the update, though the others may have all that is needed.
  "${apt[@]}" update || true
  if ! "${apt[@]}" install -y --no-install-recommends "${missing[@]}"; then
    echo "Cannot install the missing packages. Run this as root, then try again:" >&2
    echo "  apt-get update && apt-get install ${missing[*]}" >&2
    return 1
  fi
}
