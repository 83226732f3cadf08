// The jobs that pick and average checkpoints.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "proto/params/checkpoints/average_checkpoints.h"
#include "proto/params/checkpoints/best_checkpoint.h"
#include "proto/params/checkpoints/best_epoch.h"
#include "proto/params/parts/loss.h"
#include "proto/params/parts/model.h"
#include "storage/formats/checkpoints/average.h"
#include "storage/formats/checkpoints/model_dir.h"
#include "storage/formats/checkpoints/tf_bundle.h"
#include "storage/formats/epochs/learning_rates.h"
#include "worker/toolkit/tasks/keep_input.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {
namespace {

constexpr std::string_view kModelFolder = "model";

// The checkpoints in the job's model_dir.
class Training {
 public:
  static absl::StatusOr<Training> Open(const std::string& model_dir) {
    Training training;
    training.folder_ = model_dir;
    CAIRN_ASSIGN_OR_RETURN(training.saved_, formats::SavedEpochs(training.folder_));
    if (training.saved_.empty()) {
      return Invalid(training.folder_,
                     " has no checkpoint named like epoch.001.pt or epoch.001.index");
    }
    return training;
  }

  absl::StatusOr<fs::path> Checkpoint(int64_t epoch, std::string_view remedy = "") const {
    if (const auto found = saved_.find(epoch); found != saved_.end()) return found->second;
    std::vector<int64_t> epochs;
    epochs.reserve(saved_.size());
    for (const auto& entry : saved_) epochs.push_back(entry.first);
    return Invalid("epoch ", epoch, " has no checkpoint in ", folder_, ", which has epochs ",
                   absl::StrJoin(epochs, ", "), remedy);
  }

  absl::StatusOr<fs::path> RankedCheckpoint(int64_t epoch) const {
    return Checkpoint(epoch, "; set `only_saved: true` to choose among those");
  }

  // Lowest score first.
  absl::StatusOr<std::vector<int64_t>> Rank(const std::string& learning_rates,
                                            const std::string& key, bool only_saved) const {
    CAIRN_ASSIGN_OR_RETURN(const formats::LearningRates scores,
                           formats::ReadLearningRates(learning_rates));
    CAIRN_ASSIGN_OR_RETURN(std::vector<int64_t> ranked, formats::RankEpochs(scores, key));
    if (only_saved) {
      std::erase_if(ranked, [&](int64_t epoch) { return !saved_.contains(epoch); });
    }
    return ranked;
  }

 private:
  std::string folder_;
  std::map<int64_t, fs::path> saved_;
};

struct Choice {
  int64_t epoch;
  fs::path checkpoint;
};

template <typename Kind>
absl::StatusOr<Choice> Choose(const job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const Kind params, job.Params<Kind>());
  CAIRN_ASSIGN_OR_RETURN(const Training training, Training::Open(params.model_dir));
  CAIRN_ASSIGN_OR_RETURN(const std::vector<int64_t> ranked,
                         training.Rank(params.learning_rates, params.key, params.only_saved));
  const int64_t index = params.index;
  const int64_t count = std::ssize(ranked);
  const std::string& key = params.key;
  if (index < -count || index >= count) {
    return Invalid("index ", index, " is out of range: there are ", count,
                   " epochs to choose from by ", key);
  }
  const int64_t epoch = ranked[(index + count) % count];
  CAIRN_ASSIGN_OR_RETURN(fs::path checkpoint, training.RankedCheckpoint(epoch));
  absl::PrintF("epochs from lowest to highest %s: %s\n", key, absl::StrJoin(ranked, ", "));
  return Choice{epoch, std::move(checkpoint)};
}

absl::StatusOr<std::vector<fs::path>> CheckpointsToAverage(
    const params::AverageCheckpoints& params) {
  std::vector<fs::path> files;
  if (params.checkpoints) {
    for (const std::string& given : *params.checkpoints) {
      CAIRN_ASSIGN_OR_RETURN(files.emplace_back(), formats::LocateCheckpoint(given));
    }
    return files;
  }
  CAIRN_ASSIGN_OR_RETURN(const Training training, Training::Open(params.model_dir.value()));
  if (params.epochs) {
    for (const int64_t epoch : *params.epochs) {
      CAIRN_ASSIGN_OR_RETURN(files.emplace_back(), training.Checkpoint(epoch));
    }
    return files;
  }
  CAIRN_ASSIGN_OR_RETURN(
      std::vector<int64_t> epochs,
      training.Rank(params.learning_rates.value(), params.key.value(), params.only_saved));
  const size_t best = params.best.value();
  if (best > epochs.size()) {
    return Invalid("best is ", best, ", but there are only ", epochs.size(),
                   " epochs to choose from");
  }
  epochs.resize(best);
  std::ranges::sort(epochs);
  for (const int64_t epoch : epochs) {
    CAIRN_ASSIGN_OR_RETURN(files.emplace_back(), training.RankedCheckpoint(epoch));
  }
  return files;
}

// What follows the prefix in the name of each of the checkpoint's files; the main one is first.
absl::StatusOr<std::vector<std::string>> Suffixes(const fs::path& checkpoint) {
  if (!formats::IsTfCheckpoint(checkpoint)) return std::vector<std::string>{checkpoint.extension()};
  CAIRN_ASSIGN_OR_RETURN(const auto bundle, formats::TfBundle::Open(checkpoint));
  return bundle->Suffixes();
}

// An output has one path for both frameworks, so `name` is both the main file, which is what
// torch.load wants, and the prefix of all files, which is what TensorFlow and RETURNN want. The
// real files keep their epoch, since RETURNN reads it from their names.
absl::Status AddName(const fs::path& checkpoint, const std::string& name) {
  const fs::path prefix = checkpoint.parent_path() / name;
  CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> suffixes, Suffixes(checkpoint));
  for (const std::string& suffix : suffixes) {
    const fs::path link = prefix.native() + suffix;
    std::error_code error;
    fs::create_symlink(checkpoint.stem().native() + suffix, link, error);
    if (error) return FileError(error.value(), "link", link);
  }
  return LinkOrCopy(checkpoint, prefix);
}

// Runs `fill` on an empty model folder, and leaves none if that fails.
absl::Status MakeModelFolder(const std::function<absl::Status(const fs::path&)>& fill) {
  std::error_code error;
  if (!fs::create_directory(kModelFolder, error)) {
    return FileError(error ? error.value() : EEXIST, "create the folder", kModelFolder);
  }
  absl::Status status = fill(kModelFolder);
  if (!status.ok()) RemoveAll(kModelFolder).IgnoreError();
  return status;
}

// Reads every tensor, so that damage shows now and not when the training is long gone.
absl::Status Verify(const fs::path& checkpoint) {
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::OpenCheckpoint(checkpoint));
  for (const auto& weight : file->weights())
    CAIRN_RETURN_IF_ERROR(file->Read(weight.second).status());
  return absl::OkStatus();
}

// Fills in the defaults of a model's stored description. A training that was begun with one version
// of cairn and went on with a later one has checkpoints whose descriptions differ only in
// parameters that were added in between. What cannot be read stays as it is.
std::string WithLaterDefaults(const std::string& text) {
  job::Json description = job::Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!description.is_object()) return text;
  const auto model = params::FromJson<params::Model>(description["model"]);
  if (model.ok()) description["model"] = params::ToJson(*model);
  const auto loss = params::FromJson<params::Loss>(description["loss"]);
  if (loss.ok()) description["loss"] = params::ToJson(*loss);
  return description.dump();
}

}  // namespace

absl::Status RunBestEpoch(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const Choice choice, Choose<params::BestEpoch>(job));
  return job.ReportValue("epoch", choice.epoch);
}

absl::Status RunBestCheckpoint(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const Choice choice, Choose<params::BestCheckpoint>(job));
  CAIRN_RETURN_IF_ERROR(Verify(choice.checkpoint));
  CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> suffixes, Suffixes(choice.checkpoint));
  CAIRN_RETURN_IF_ERROR(MakeModelFolder([&](const fs::path& folder) {
    const std::string from = fs::path(choice.checkpoint).replace_extension();
    const std::string to = folder / formats::EpochStem(choice.epoch);
    for (const std::string& suffix : suffixes) {
      CAIRN_RETURN_IF_ERROR(KeepInput(from + suffix, to + suffix));
    }
    return AddName(to + suffixes[0], "best");
  }));
  return job.ReportValue("epoch", choice.epoch);
}

absl::Status RunAverageCheckpoints(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::AverageCheckpoints>());
  CAIRN_ASSIGN_OR_RETURN(const std::vector<fs::path> files, CheckpointsToAverage(params));
  for (const fs::path& file : files) absl::PrintF("averaging %s\n", file.native());
  return MakeModelFolder([&](const fs::path& folder) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const formats::Average average,
                           formats::AverageCheckpoints(files, folder, WithLaterDefaults));
    for (const std::string& key : average.dropped)
      absl::PrintF("the average has no '%s', whose form differs between the checkpoints\n", key);
    return AddName(average.file, "average");
  });
}

}  // namespace cairn::tasks
