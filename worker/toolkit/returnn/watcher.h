// Follows a RETURNN training through its files, and tells the scheduler what the built-in trainer
// would: scores, progress, checkpoints and a state to resume from.
#pragma once

#include <chrono>
#include <optional>
#include <set>

#include "storage/formats/checkpoints/model_dir.h"
#include "storage/formats/epochs/learning_rates.h"
#include "storage/formats/epochs/wanted_epochs.h"
#include "worker/toolkit/job/job.h"

namespace cairn::returnn {

using formats::kModels;
using formats::kScores;

class Watcher {
 public:
  // `num_epochs` is 0 if it is unknown. With `keep_epochs`, only they, the last and those
  // that other jobs want are published.
  // `spared` is what the config tells RETURNN's own clean-up to spare.
  Watcher(job::Job& job, int64_t num_epochs,
          std::optional<std::set<int64_t>> keep_epochs = std::nullopt,
          formats::WantedEpochs spared = {})
      : job_(job),
        num_epochs_(num_epochs),
        keep_epochs_(std::move(keep_epochs)),
        spared_(std::move(spared)) {}

  // Puts the resume state's files where RETURNN looks for them. Returns the last epoch among them.
  absl::StatusOr<int64_t> Restore();
  // Call it instead of training when the resume state is already past num_epochs. It cuts the
  // checkpoints and the scores back to that epoch.
  absl::Status Shorten();
  // Call it often while RETURNN runs. It fails only after about a minute of failures in a row,
  // since network file systems fail now and then, which must not end a training.
  absl::Status PollPatiently();
  // Call it once RETURNN has ended. It also puts back into kModels the published checkpoints that
  // RETURNN's clean-up has removed.
  absl::Status Finish();

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status Poll();
  absl::Status PutBackPublished(int64_t last);
  absl::Status ReportScores();
  absl::Status ReportProgress();
  absl::Status PublishUpTo(int64_t last);
  absl::Status HandOver(int64_t last);

  job::Job& job_;
  const int64_t num_epochs_;
  const std::optional<std::set<int64_t>> keep_epochs_;
  const formats::WantedEpochs spared_;
  std::pair<Clock::time_point, int64_t> start_;  // When this attempt began, and at which epoch.
  int64_t reported_epoch_ = -1;
  std::string scores_text_;
  formats::LearningRates scores_;
  std::set<int64_t> published_;
  int failed_polls_ = 0;
  int64_t handed_over_ = 0;
  bool scores_are_new_ = false;  // Since the last handover.
  int states_ = 0;
};

}  // namespace cairn::returnn
