// How the ranks of one job find each other, from the variables that torchrun and cairn's worker
// set.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::train {

struct Rendezvous {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  std::string master_address;
  uint16_t master_port = 0;
  bool launcher_serves_store = false;  // As torchrun does, which then holds the port.
  // Those that GLOO_SOCKET_IFNAME lists; without any, Gloo is to use OwnAddress.
  std::vector<std::string> gloo_interfaces;

  // Without WORLD_SIZE, this is the only rank.
  static absl::StatusOr<Rendezvous> FromEnvironment();

  // The address from which this host reaches the master, which is one that the others can reach.
  absl::StatusOr<std::string> OwnAddress() const;

  absl::StatusOr<std::string> NumericMasterAddress() const;
  // The master's address if that is given as a number. If it is a name, this is the address of
  // every interface, since other hosts may resolve the name to another interface than this one
  // does.
  absl::StatusOr<std::string> AddressToListenOn() const;

  // A socket bound to the master's port at its address alone, so that a gang on loopback is not
  // open to the network. Gives nothing if the address is a name, for the reason above.
  std::optional<int> BindMasterSocket() const;
};

}  // namespace cairn::train
