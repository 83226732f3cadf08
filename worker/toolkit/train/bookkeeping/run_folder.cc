#include "worker/toolkit/train/bookkeeping/run_folder.h"

#include <chrono>
#include <ranges>
#include <thread>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/checkpoints/model_dir.h"

namespace cairn::train {
namespace {

using formats::kModels;
using formats::kScores;
using formats::LearningRates;

constexpr std::string_view kLastCheckpoint = "checkpoint.pt";
// A state folder is what a later attempt resumes from. It has these two files and the scores, and
// in `models` the checkpoints that are kept but not published.
constexpr std::string_view kStateWeights = "weights.pt";
constexpr std::string_view kStateOptimizer = "optimizer.pt";
// The state folder of a run by hand that was stopped within an epoch.
constexpr std::string_view kInterrupted = "interrupted";

fs::path WeightsOf(int64_t epoch) {
  return fs::path(kModels) / (formats::EpochStem(epoch) + ".pt");
}
fs::path OptimizerOf(int64_t epoch) { return WeightsOf(epoch).replace_extension(".opt.pt"); }
int64_t LastEpoch(const LearningRates& scores) {
  return scores.empty() ? 0 : scores.rbegin()->first;
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

absl::Status LinkIfMissing(const fs::path& from, const fs::path& to) {
  return Exists(to) ? absl::OkStatus() : LinkOrCopy(from, to);
}

// Network file systems fail now and then, and an epoch is worth a few seconds of waiting.
absl::Status Retry(const std::function<absl::Status()>& save) {
  absl::Status status = save();
  for (const int seconds : {1, 4}) {
    if (status.ok()) break;
    absl::PrintF("warning: %s; trying again in %d s\n", status.message(), seconds);
    std::this_thread::sleep_for(std::chrono::seconds(seconds));
    status = save();
  }
  return status;
}

absl::Status WriteScores(const fs::path& path, const LearningRates& scores) {
  return WriteFileAtomically(path, formats::FormatLearningRates(scores));
}

absl::StatusOr<Snapshot> ReadState(const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(LearningRates scores, formats::ReadLearningRates(folder / kScores));
  return Snapshot{folder / kStateWeights, folder / kStateOptimizer, std::move(scores)};
}

}  // namespace

bool Retention::Saves(int64_t epoch) const {
  return epoch % save_interval == 0 || epoch == num_epochs || wanted.epochs.contains(epoch) ||
         (keep_epochs && keep_epochs->contains(epoch));
}

bool Retention::Publishes(int64_t epoch) const {
  if (wanted.epochs.contains(epoch)) return true;
  return keep_epochs ? epoch == num_epochs || keep_epochs->contains(epoch) : Saves(epoch);
}

std::set<int64_t> Retention::Kept(const LearningRates& scores) const {
  LearningRates saved = scores;
  std::erase_if(saved, [&](const auto& entry) { return !Saves(entry.first); });
  std::set<int64_t> kept;
  if (saved.empty()) return kept;
  int64_t from_last = 0;
  for (const int64_t epoch : saved | std::views::keys | std::views::reverse) {
    if (from_last++ < keep_last || wanted.all || Publishes(epoch)) kept.insert(epoch);
  }
  for (const auto& score : saved.rbegin()->second.scores) {
    if (formats::CountsLeftOut(score.first)) continue;
    const auto ranked = formats::RankEpochs(saved, score.first).value_or(std::vector<int64_t>());
    kept.insert(ranked.begin(),
                ranked.begin() + std::min(std::max(keep_best, wanted.best), std::ssize(ranked)));
  }
  return kept;
}

absl::StatusOr<std::optional<Snapshot>> RunFolder::Restore() {
  CAIRN_RETURN_IF_ERROR(MakeFolders(kModels));
  retention_.wanted = formats::ReadOwnWantedEpochs();
  CAIRN_ASSIGN_OR_RETURN(const auto present, formats::SavedEpochs(kModels));
  if (!job_.resume_state()) return RestoreByHand();
  for (const auto& entry : present) published_.insert(entry.first);
  CAIRN_ASSIGN_OR_RETURN(Snapshot snapshot, ReadState(*job_.resume_state()));
  for (const auto& entry : snapshot.scores) {
    for (const fs::path& file : {WeightsOf(entry.first), OptimizerOf(entry.first)}) {
      if (!retention_.Saves(entry.first) || !Exists(*job_.resume_state() / file)) continue;
      CAIRN_RETURN_IF_ERROR(LinkIfMissing(*job_.resume_state() / file, file));
    }
  }
  return snapshot;
}

absl::StatusOr<std::optional<Snapshot>> RunFolder::RestoreByHand() {
  LearningRates scores;
  if (Exists(kScores)) {
    CAIRN_ASSIGN_OR_RETURN(scores, formats::ReadLearningRates(kScores));
  }
  const int64_t last = LastEpoch(scores);
  if (Exists(kInterrupted)) {
    CAIRN_ASSIGN_OR_RETURN(Snapshot snapshot, ReadState(kInterrupted));
    if (LastEpoch(snapshot.scores) == last) return snapshot;
  }
  if (last == 0) return std::nullopt;
  if (Exists(WeightsOf(last)) && Exists(OptimizerOf(last))) {
    return Snapshot{WeightsOf(last), OptimizerOf(last), std::move(scores)};
  }
  return Invalid("learning_rates lists epoch ", last, ", but resuming needs ",
                 WeightsOf(last).native(), " and ", OptimizerOf(last).native(),
                 "; to start afresh, use an empty folder");
}

absl::Status RunFolder::PublishUpTo(int64_t last) {
  for (int64_t epoch = 1; epoch <= last; ++epoch) {
    if (published_.contains(epoch) || !retention_.Publishes(epoch) || !Exists(WeightsOf(epoch)))
      continue;
    published_.insert(epoch);
    CAIRN_RETURN_IF_ERROR(job_.Publish(absl::StrCat("checkpoints.", epoch), WeightsOf(epoch)));
  }
  return absl::OkStatus();
}

absl::Status RunFolder::HandOver(const Snapshot& snapshot) {
  const fs::path state = absl::StrCat("state-", ++states_);
  CAIRN_RETURN_IF_ERROR(Retry([&] {
    CAIRN_RETURN_IF_ERROR(RemoveAll(state));
    CAIRN_RETURN_IF_ERROR(LinkOrCopy(snapshot.weights, state / kStateWeights));
    CAIRN_RETURN_IF_ERROR(LinkOrCopy(snapshot.optimizer, state / kStateOptimizer));
    for (const auto& [epoch, unused] : snapshot.scores) {
      if (!published_.contains(epoch) && Exists(WeightsOf(epoch))) {
        CAIRN_RETURN_IF_ERROR(LinkOrCopy(WeightsOf(epoch), state / WeightsOf(epoch)));
      }
    }
    if (const fs::path file = OptimizerOf(LastEpoch(snapshot.scores)); Exists(file)) {
      CAIRN_RETURN_IF_ERROR(LinkOrCopy(file, state / file));
    }
    return WriteScores(state / kScores, snapshot.scores);
  }));
  return job_.SaveResumeState(state);
}

absl::Status RunFolder::CleanUp(const LearningRates& scores) {
  const int64_t last = LastEpoch(scores);
  CAIRN_RETURN_IF_ERROR(RemoveAll(kInterrupted));
  CAIRN_RETURN_IF_ERROR(RemoveAll(OptimizerOf(last - 1)));
  if (only_for_resuming_ && !retention_.Saves(*only_for_resuming_)) {
    CAIRN_RETURN_IF_ERROR(RemoveAll(WeightsOf(*only_for_resuming_)));
  }
  only_for_resuming_ = retention_.Saves(last) ? std::nullopt : std::optional(last);
  if (!retention_.keep_epochs) return absl::OkStatus();
  const std::set<int64_t> kept = retention_.Kept(scores);
  for (int64_t epoch = 1; epoch < last; ++epoch) {
    if (!kept.contains(epoch)) CAIRN_RETURN_IF_ERROR(RemoveAll(WeightsOf(epoch)));
  }
  return absl::OkStatus();
}

absl::Status RunFolder::SaveEpoch(const LearningRates& scores, const Writer& write) {
  const int64_t epoch = LastEpoch(scores);
  CAIRN_RETURN_IF_ERROR(Retry([&] {
    CAIRN_RETURN_IF_ERROR(write(WeightsOf(epoch), OptimizerOf(epoch)));
    return WriteScores(kScores, scores);  // From here on, a run by hand resumes from this epoch.
  }));
  // Jobs are submitted and forgotten at any time. An epoch that was named may have been published,
  // so it stays.
  formats::WantedEpochs wanted = formats::ReadOwnWantedEpochs();
  wanted.epochs.merge(retention_.wanted.epochs);
  retention_.wanted = std::move(wanted);
  published_.erase(epoch);  // A killed attempt may have got as far as publishing it.
  CAIRN_RETURN_IF_ERROR(PublishUpTo(epoch));
  CAIRN_RETURN_IF_ERROR(CleanUp(scores));
  return HandOver({WeightsOf(epoch), OptimizerOf(epoch), scores});
}

absl::Status RunFolder::SaveInterruption(const LearningRates& scores, const Writer& write) {
  const fs::path draft = absl::StrCat(kInterrupted, ".partial");
  CAIRN_RETURN_IF_ERROR(Retry([&] {
    CAIRN_RETURN_IF_ERROR(MakeFolders(draft));
    CAIRN_RETURN_IF_ERROR(write(draft / kStateWeights, draft / kStateOptimizer));
    CAIRN_RETURN_IF_ERROR(WriteScores(draft / kScores, scores));
    // The old one leaves by rename too, so that a kill never leaves half a state under the name.
    const fs::path old = absl::StrCat(kInterrupted, ".old");
    std::error_code error;
    CAIRN_RETURN_IF_ERROR(RemoveAll(old));
    fs::rename(kInterrupted, old, error);
    fs::rename(draft, kInterrupted, error);
    return error ? FileError(error.value(), "write", kInterrupted) : RemoveAll(old);
  }));
  CAIRN_ASSIGN_OR_RETURN(const Snapshot snapshot, ReadState(kInterrupted));
  return HandOver(snapshot);
}

absl::Status RunFolder::FinishEarly(const LearningRates& scores) {
  const int64_t last = LastEpoch(scores);
  // If save_interval skipped the last epoch, its weights are only in the state that this attempt
  // resumed from.
  if (job_.resume_state())
    CAIRN_RETURN_IF_ERROR(LinkIfMissing(*job_.resume_state() / kStateWeights, WeightsOf(last)));
  CAIRN_RETURN_IF_ERROR(Retry([&] { return WriteScores(kScores, scores); }));
  CAIRN_RETURN_IF_ERROR(PublishUpTo(last));
  for (int64_t epoch = last + 1; epoch <= retention_.num_epochs; ++epoch) {
    // Publishing reads the whole file each time, so it is done only for the final epoch and for
    // those that the user or another job has named.
    const bool is_kept = retention_.keep_epochs && retention_.keep_epochs->contains(epoch);
    if (epoch < retention_.num_epochs && !is_kept && !retention_.wanted.epochs.contains(epoch))
      continue;
    CAIRN_RETURN_IF_ERROR(job_.Publish(absl::StrCat("checkpoints.", epoch), WeightsOf(last)));
  }
  CAIRN_RETURN_IF_ERROR(RemoveAll(kLastCheckpoint));
  return LinkOrCopy(WeightsOf(last), kLastCheckpoint);
}

absl::Status RunFolder::Finish(LearningRates scores, bool has_stopped_early) {
  if (has_stopped_early) return FinishEarly(scores);
  const int64_t last = retention_.num_epochs;
  if (!Exists(WeightsOf(last))) {
    return formats::EpochWasNotKept(last);
  }
  // Epochs after num_epochs are removed only in a job, where they are links to files of the store.
  // In a run by hand they are the user's only copy.
  if (job_.resume_state()) {
    for (int64_t epoch = last + 1; epoch <= LastEpoch(scores) + 1; ++epoch) {
      CAIRN_RETURN_IF_ERROR(RemoveAll(WeightsOf(epoch)));
      CAIRN_RETURN_IF_ERROR(RemoveAll(OptimizerOf(epoch)));
    }
    scores.erase(scores.upper_bound(last), scores.end());
    CAIRN_RETURN_IF_ERROR(Retry([&] { return WriteScores(kScores, scores); }));
    CAIRN_RETURN_IF_ERROR(PublishUpTo(last));
  }
  CAIRN_RETURN_IF_ERROR(RemoveAll(kLastCheckpoint));
  return LinkOrCopy(WeightsOf(last), kLastCheckpoint);
}

}  // namespace cairn::train
