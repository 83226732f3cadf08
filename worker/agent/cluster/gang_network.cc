#include "worker/agent/cluster/gang_network.h"

#include <ifaddrs.h>
#include <linux/if.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/workspace/endpoint.h"

namespace cairn::worker {
namespace {

struct OwnInterface {
  std::string name;
  std::string address;
};

std::string AsNumber(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

// The interfaces that another machine could use, with IPv4 first.
std::vector<OwnInterface> OutwardInterfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<OwnInterface> interfaces;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family ||
          (entry->ifa_flags & (IFF_LOWER_UP | IFF_LOOPBACK)) != IFF_LOWER_UP) {
        continue;
      }
      std::string address = AsNumber(entry->ifa_addr);
      if (address.starts_with("fe80:") || address.starts_with("169.254.")) continue;  // Link-local.
      interfaces.push_back({entry->ifa_name, std::move(address)});
    }
  }
  return interfaces;
}

// The interface from which this machine would reach `host`. If `host` is this machine, it is the
// interface that has that address.
std::optional<OwnInterface> InterfaceTowards(const std::string& host) {
  const addrinfo hints = {.ai_socktype = SOCK_DGRAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(host.c_str(), "9", &hints, &list) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
  const std::vector<OwnInterface> interfaces = OutwardInterfaces();
  for (const addrinfo* target = list; target != nullptr; target = target->ai_next) {
    // This sends nothing. It makes the kernel choose a route, and with it our end.
    const Descriptor probe(socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage storage{};
    auto* our_end = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    if (connect(probe.get(), target->ai_addr, target->ai_addrlen) != 0 ||
        getsockname(probe.get(), our_end, &size) != 0) {
      continue;
    }
    const auto found = std::ranges::find(interfaces, AsNumber(our_end), &OwnInterface::address);
    if (found != interfaces.end()) return *found;
  }
  return std::nullopt;
}

std::string InterfaceOfDefaultRoute() {
  const std::string table = ReadFile("/proc/net/route").value_or("");
  for (const std::string_view line : absl::StrSplit(table, '\n')) {
    const std::pair<std::string, std::string> columns = absl::StrSplit(line, '\t');
    if (columns.second == "00000000") return columns.first;
  }
  return "";
}

std::string HostOf(std::string_view address) {
  const std::string_view host = address.substr(0, address.rfind(':'));
  return std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
}

}  // namespace

std::string FindOwnAddress(const Workspace& workspace, bool dials_loopback) {
  const absl::StatusOr<Endpoint> announced = ReadEndpoint(workspace);
  // CAIRN_SERVER may name loopback for a server that other machines reach too, or for a tunnel.
  const bool has_other_machines = announced.ok() ? !IsLoopback(announced->address)
                                                 : absl::IsFailedPrecondition(announced.status());
  if (dials_loopback && !has_other_machines) return "127.0.0.1";
  // The name stands for the network that the site means its machines to use. Failing that, the one
  // to the server is one that all workers are on.
  std::vector<std::string> hosts = {HostName()};
  if (const auto given = EndpointFromEnvironment().value_or(std::nullopt)) {
    hosts.push_back(HostOf(given->address));
  }
  if (announced.ok()) hosts.push_back(HostOf(announced->address));
  for (const std::string& host : hosts) {
    if (const std::optional<OwnInterface> own = InterfaceTowards(host)) return own->address;
  }
  const std::vector<OwnInterface> interfaces = OutwardInterfaces();
  const auto usual = std::ranges::find(interfaces, InterfaceOfDefaultRoute(), &OwnInterface::name);
  if (usual != interfaces.end()) return usual->address;
  return interfaces.empty() ? "127.0.0.1" : interfaces[0].address;
}

std::string InterfaceForGloo(const std::string& master_address) {
  if (IsLoopback(master_address + ":0") || InterfaceTowards(HostName())) return "";
  return InterfaceTowards(master_address).value_or(OwnInterface()).name;
}

}  // namespace cairn::worker
