// For the tests with a server: prints what the client library makes of a checkpoint.
//
// usage: typed_output (tensorflow ADDRESS | torch ADDRESS | model JOB EPOCH)
#include <iostream>

#include "base/status.h"
#include "client/lib/checkpoints.h"

namespace cairn::client {
namespace {

absl::Status Print(const std::vector<std::string>& words) {
  Client client;
  if (words.at(0) == "tensorflow") {
    CAIRN_ASSIGN_OR_RETURN(const Checkpoint found, GetCheckpoint(client, words.at(1)));
    std::cout << found.ckpt_path().native() << "\n";
  } else if (words.at(0) == "torch") {
    CAIRN_ASSIGN_OR_RETURN(const PtCheckpoint found, GetPtCheckpoint(client, words.at(1)));
    std::cout << found.path.native() << "\n";
  } else {
    CAIRN_ASSIGN_OR_RETURN(const ReturnnModel found,
                           GetReturnnModel(client, words.at(1), std::stoi(words.at(2))));
    std::cout << found.returnn_config_file.native() << "\n" << found.model.native() << "\n";
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace cairn::client

int main(int argc, char** argv) {
  const absl::Status status = cairn::client::Print({argv + 1, argv + argc});
  std::cout << status.message();
  return 0;
}
