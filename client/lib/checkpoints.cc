#include "client/lib/checkpoints.h"

#include <optional>

#include "base/status.h"

namespace cairn::client {
namespace {

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

// An output is either TensorFlow's prefix, or a folder with the files of one checkpoint.
std::optional<Checkpoint> AsCheckpoint(const fs::path& output) {
  if (Checkpoint beside = {output.native() + ".index"}; beside.exists()) return beside;
  std::vector<Checkpoint> inside;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(output, ignored)) {
    if (file.extension() == ".index") inside.push_back({file});
  }
  return inside.size() == 1 ? std::optional(inside[0]) : std::nullopt;
}

}  // namespace

bool Checkpoint::exists() const { return IsFile(index_path); }
bool PtCheckpoint::exists() const { return IsFile(path); }

absl::StatusOr<Checkpoint> GetCheckpoint(Client& client, const std::string& address) {
  CAIRN_ASSIGN_OR_RETURN(const v1::Output output, client.GetOutput(address));
  if (const std::optional<Checkpoint> checkpoint = AsCheckpoint(output.path())) return *checkpoint;
  return Invalid(address, " is not a TensorFlow checkpoint; GetPtCheckpoint takes PyTorch's");
}

absl::StatusOr<PtCheckpoint> GetPtCheckpoint(Client& client, const std::string& address) {
  CAIRN_ASSIGN_OR_RETURN(const v1::Output output, client.GetOutput(address));
  for (const PtCheckpoint& file : {PtCheckpoint{output.path()}, {output.path() + ".pt"}}) {
    if (file.path.extension() == ".pt" && file.exists()) return file;
  }
  return Invalid(address, " is not a PyTorch checkpoint; GetCheckpoint takes TensorFlow's");
}

absl::StatusOr<ReturnnModel> GetReturnnModel(Client& client, const std::string& job, int epoch) {
  CAIRN_ASSIGN_OR_RETURN(const v1::Output config, client.GetOutput(job + ".returnn_config_file",
                                                                   /*allow_unfinished=*/true));
  CAIRN_ASSIGN_OR_RETURN(const v1::Output saved,
                         client.GetOutput(absl::StrCat(job, ".checkpoints.", epoch)));
  const std::optional<Checkpoint> bundle = AsCheckpoint(saved.path());
  return ReturnnModel{config.path(), bundle ? bundle->ckpt_path().native() + ".meta" : saved.path(),
                      epoch};
}

}  // namespace cairn::client
