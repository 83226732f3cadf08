#include "worker/toolkit/train/ranks/lifeline.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "base/status.h"

namespace cairn::train {
namespace {

// A rank that fails for a cause that all share, such as a NaN, must get to name that cause itself.
constexpr std::chrono::seconds kTimeToEndAlone(1);
constexpr timeval kTimeToJoin = {.tv_sec = 1800};

absl::Status SocketError(std::string_view action) {
  return absl::UnavailableError(absl::StrCat("cannot ", action, ": ", std::strerror(errno)));
}

// A host that loses power closes nothing, so a silent one is probed, and given up after a minute.
void ProbeWhenSilent(const Descriptor& socket) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(socket.get(), level, option, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 20);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_KEEPCNT, 4);
}

// `use` is bind or connect.
absl::StatusOr<Descriptor> SocketAt(const std::string& host, const std::string& port,
                                    int (*use)(int, const sockaddr*, socklen_t)) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0)
    return absl::InternalError(absl::StrCat("'", host, "' is no address"));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  Descriptor made(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (use(made.get(), address->ai_addr, address->ai_addrlen) != 0)
    return SocketError(absl::StrCat("use the leader's address ", host));
  return made;
}

std::string PortOf(const Descriptor& socket) {
  sockaddr_storage own{};
  auto* address = reinterpret_cast<sockaddr*>(&own);
  socklen_t length = sizeof own;
  char port[NI_MAXSERV] = "";
  getsockname(socket.get(), address, &length);
  getnameinfo(address, length, nullptr, 0, port, sizeof port, NI_NUMERICSERV);
  return port;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Lifeline>> Lifeline::Connect(const Rendezvous& rendezvous,
                                                            const Share& share, OnLoss on_loss) {
  std::vector<Peer> peers;
  const int32_t rank = rendezvous.rank;
  if (rank == 0) {
    CAIRN_ASSIGN_OR_RETURN(const std::string host, rendezvous.AddressToListenOn());
    CAIRN_ASSIGN_OR_RETURN(const Descriptor door, SocketAt(host, "0", bind));
    setsockopt(door.get(), SOL_SOCKET, SO_RCVTIMEO, &kTimeToJoin, sizeof kTimeToJoin);
    if (listen(door.get(), SOMAXCONN) != 0) return SocketError("listen for the other ranks");
    share(PortOf(door));
    while (std::ssize(peers) < rendezvous.size - 1) {
      Peer peer{0, Descriptor(accept4(door.get(), nullptr, nullptr, SOCK_CLOEXEC))};
      if (!peer.socket.is_open()) return SocketError("wait for the other ranks");
      recv(peer.socket.get(), &peer.rank, sizeof peer.rank, MSG_WAITALL);
      if (peer.rank > 0 && peer.rank < rendezvous.size) peers.push_back(std::move(peer));
    }
  } else {
    CAIRN_ASSIGN_OR_RETURN(const std::string host, rendezvous.NumericMasterAddress());
    CAIRN_ASSIGN_OR_RETURN(Descriptor socket, SocketAt(host, share(""), connect));
    if (send(socket.get(), &rank, sizeof rank, MSG_NOSIGNAL) < 0)
      return SocketError("reach the leader");
    peers.push_back({0, std::move(socket)});
  }
  for (const Peer& peer : peers) ProbeWhenSilent(peer.socket);
  return std::unique_ptr<Lifeline>(new Lifeline(rank, std::move(peers), std::move(on_loss)));
}

Lifeline::Lifeline(int rank, std::vector<Peer> peers, OnLoss on_loss)
    : rank_(rank),
      peers_(std::move(peers)),
      on_loss_(std::move(on_loss)),
      watcher_(&Lifeline::Watch, this) {}

Lifeline::~Lifeline() {
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
  }
  changed_.notify_all();
  HangUp();
  watcher_.join();
}

void Lifeline::SayGoodbye() {
  for (const Peer& peer : peers_) send(peer.socket.get(), ".", 1, MSG_NOSIGNAL);
}

void Lifeline::HangUp() {
  for (const Peer& peer : peers_) shutdown(peer.socket.get(), SHUT_RDWR);
}

void Lifeline::Watch() {
  std::vector<pollfd> watched;
  watched.reserve(peers_.size());
  for (const Peer& peer : peers_) watched.push_back({peer.socket.get(), POLLIN});
  for (size_t left = watched.size(); left > 0;) {
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    for (size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].revents == 0) continue;
      if (char goodbye = 0; recv(watched[i].fd, &goodbye, 1, 0) == 1) {
        watched[i].fd = -1;
        --left;
        continue;
      }
      HangUp();  // This passes the news on from the leader to the rest.
      std::unique_lock lock(mutex_);
      if (changed_.wait_for(lock, kTimeToEndAlone, [&] { return ending_; })) return;
      lock.unlock();
      return on_loss_(absl::StrCat("rank ", rank_, " lost contact with rank ", peers_[i].rank,
                                   ", whose log has the cause"));
    }
  }
}

}  // namespace cairn::train
