#include "worker/toolkit/train/ranks/rendezvous.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>

#include "absl/strings/str_split.h"
#include "base/environment.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/files/file.h"

namespace cairn::train {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::StatusOr<int> Number(const char* name, int64_t least, int64_t most) {
  const std::optional<int64_t> number = ParseInteger(EnvironmentVariable(name));
  if (number && *number >= least && *number <= most) return *number;
  return Invalid("with several ranks, ", name, " must be from ", least, " to ", most,
                 ", but it is '", EnvironmentVariable(name), "'");
}

Addresses Resolve(const Rendezvous& rendezvous, int socket_type, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = socket_type};
  // Ranks must agree on one family, and localhost has both.
  const std::string host =
      rendezvous.master_address == "localhost" ? "127.0.0.1" : rendezvous.master_address;
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(host.c_str(), absl::StrCat(rendezvous.master_port).c_str(), &hints, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
}

}  // namespace

absl::StatusOr<Rendezvous> Rendezvous::FromEnvironment() {
  Rendezvous rendezvous;
  if (EnvironmentVariable("WORLD_SIZE").empty()) return rendezvous;
  CAIRN_ASSIGN_OR_RETURN(rendezvous.size, Number("WORLD_SIZE", 1, 1 << 20));
  if (rendezvous.size == 1 &&
      (EnvironmentVariable("MASTER_PORT").empty() || EnvironmentVariable("RANK").empty()))
    return rendezvous;
  CAIRN_ASSIGN_OR_RETURN(rendezvous.rank, Number("RANK", 0, rendezvous.size - 1));
  rendezvous.local_rank = Number("LOCAL_RANK", 0, rendezvous.size - 1).value_or(0);
  rendezvous.local_size = Number("LOCAL_WORLD_SIZE", 1, rendezvous.size).value_or(1);
  CAIRN_ASSIGN_OR_RETURN(rendezvous.master_port, Number("MASTER_PORT", 1, 65535));
  rendezvous.master_address = EnvironmentVariable("MASTER_ADDR");
  if (rendezvous.master_address.empty())
    return Invalid("with several ranks, MASTER_ADDR must be set");
  rendezvous.launcher_serves_store = EnvironmentVariable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  rendezvous.gloo_interfaces = absl::StrSplit(EnvironmentVariable("GLOO_SOCKET_IFNAME"),
                                              absl::ByAnyChar(", "), absl::SkipEmpty());
  return rendezvous;
}

absl::StatusOr<std::string> Rendezvous::OwnAddress() const {
  const Addresses masters = Resolve(*this, SOCK_DGRAM, 0);
  for (const addrinfo* master = masters.get(); master != nullptr; master = master->ai_next) {
    // Connecting a datagram socket only chooses a route; nothing is sent.
    const Descriptor probe(socket(master->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage own{};
    auto* address = reinterpret_cast<sockaddr*>(&own);
    socklen_t length = sizeof(own);
    char text[NI_MAXHOST];
    if (connect(probe.get(), master->ai_addr, master->ai_addrlen) == 0 &&
        getsockname(probe.get(), address, &length) == 0 &&
        getnameinfo(address, length, text, sizeof(text), nullptr, 0, NI_NUMERICHOST) == 0) {
      return text;
    }
  }
  return absl::UnavailableError(absl::StrCat("there is no route to MASTER_ADDR ", master_address));
}

absl::StatusOr<std::string> Rendezvous::NumericMasterAddress() const {
  const Addresses master = Resolve(*this, SOCK_STREAM, 0);
  char text[NI_MAXHOST];
  if (master != nullptr && getnameinfo(master->ai_addr, master->ai_addrlen, text, sizeof(text),
                                       nullptr, 0, NI_NUMERICHOST) == 0) {
    return text;
  }
  return absl::UnavailableError(absl::StrCat("MASTER_ADDR ", master_address, " is unknown here"));
}

absl::StatusOr<std::string> Rendezvous::AddressToListenOn() const {
  if (Resolve(*this, SOCK_STREAM, AI_NUMERICHOST) != nullptr) return NumericMasterAddress();
  return Descriptor(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)).is_open() ? "::" : "0.0.0.0";
}

std::optional<int> Rendezvous::BindMasterSocket() const {
  const Addresses master = Resolve(*this, SOCK_STREAM, AI_NUMERICHOST);
  if (master == nullptr) return std::nullopt;
  const int fd = socket(master->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
      bind(fd, master->ai_addr, master->ai_addrlen) == 0) {
    return fd;
  }
  if (fd >= 0) close(fd);
  return std::nullopt;
}

}  // namespace cairn::train
