#include "worker/toolkit/returnn/watcher.h"

#include <ranges>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/checkpoints/model_dir.h"
#include "storage/formats/checkpoints/tf_bundle.h"

namespace cairn::returnn {
namespace {

using Saved = std::map<int64_t, fs::path>;

fs::path PublishedFolder(int64_t epoch) { return absl::StrCat("published/", epoch); }

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// The files of the checkpoint whose .pt or .index file is `main`, without those still being
// written.
std::vector<fs::path> FilesOf(const fs::path& main) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(main.parent_path(), error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(main.stem().native() + ".")) continue;
    const std::string_view rest = std::string_view(name).substr(main.stem().native().size());
    if (rest.find("tmp") == std::string::npos && rest.find("temp") == std::string::npos) {
      files.push_back(entry->path());
    }
  }
  return files;
}

absl::Status LinkInto(const fs::path& main, const fs::path& folder) {
  for (const fs::path& file : FilesOf(main)) {
    if (!Exists(folder / file.filename()))
      CAIRN_RETURN_IF_ERROR(LinkOrCopy(file, folder / file.filename()));
  }
  return absl::OkStatus();
}

// The newest epoch that has the file that RETURNN writes last, and so can be resumed from.
int64_t LastComplete(const Saved& saved) {
  for (const auto& [epoch, main] : saved | std::views::reverse) {
    if (Exists(fs::path(main).replace_extension(formats::IsTfCheckpoint(main) ? ".meta"
                                                                              : ".opt.pt"))) {
      return epoch;
    }
  }
  return 0;
}

absl::Status RemoveAfter(int64_t last) {
  CAIRN_ASSIGN_OR_RETURN(const auto saved, formats::SavedEpochs(kModels));
  for (auto later = saved.upper_bound(last); later != saved.end(); ++later) {
    for (const fs::path& file : FilesOf(later->second)) CAIRN_RETURN_IF_ERROR(RemoveAll(file));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Watcher::PutBackPublished(int64_t last) {
  for (int64_t epoch = 1; epoch <= last; ++epoch) {
    for (const auto& entry : formats::SavedEpochs(PublishedFolder(epoch)).value_or(Saved())) {
      CAIRN_RETURN_IF_ERROR(LinkInto(entry.second, kModels));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Watcher::Restore() {
  CAIRN_RETURN_IF_ERROR(MakeFolders(kModels));
  if (!job_.resume_state()) return 0;
  CAIRN_ASSIGN_OR_RETURN(const auto saved, formats::SavedEpochs(*job_.resume_state() / kModels));
  for (const auto& entry : saved) CAIRN_RETURN_IF_ERROR(LinkInto(entry.second, kModels));
  CAIRN_RETURN_IF_ERROR(PutBackPublished(LastComplete(saved) - 1));
  CAIRN_RETURN_IF_ERROR(Copy(*job_.resume_state() / kScores, kScores));
  handed_over_ = LastComplete(saved);
  // One that was published just before a kill has no scores here, so it is trained again.
  CAIRN_RETURN_IF_ERROR(RemoveAfter(handed_over_));
  return handed_over_;
}

absl::Status Watcher::Shorten() {
  CAIRN_RETURN_IF_ERROR(RemoveAfter(num_epochs_));
  CAIRN_ASSIGN_OR_RETURN(const auto saved, formats::SavedEpochs(kModels));
  if (!saved.contains(num_epochs_)) {
    return formats::EpochWasNotKept(num_epochs_);
  }
  CAIRN_ASSIGN_OR_RETURN(formats::LearningRates scores, formats::ReadLearningRates(kScores));
  scores.erase(scores.upper_bound(num_epochs_), scores.end());
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(kScores, formats::FormatLearningRates(scores)));
  CAIRN_RETURN_IF_ERROR(ReportScores());
  return PublishUpTo(num_epochs_);
}

absl::Status Watcher::ReportScores() {
  const absl::StatusOr<std::string> text = ReadFile(kScores);
  if (!text.ok() || *text == scores_text_) return absl::OkStatus();
  scores_text_ = *text;
  scores_are_new_ = true;
  // A file that we cannot read costs the curves, and must not cost the training.
  absl::StatusOr<formats::LearningRates> parsed = formats::ParseLearningRates(*text);
  if (!parsed.ok())
    absl::PrintF("warning: cannot read %s: %s\n", kScores, parsed.status().message());
  formats::LearningRates scores = std::move(parsed).value_or(scores_);
  for (const auto& [epoch, result] : scores) {
    if (result.scores.empty()) continue;
    if (scores_.contains(epoch) && scores_[epoch].scores == result.scores) continue;
    std::map<std::string, double> values = result.scores;
    if (result.learning_rate) values["learning_rate"] = *result.learning_rate;
    CAIRN_RETURN_IF_ERROR(job_.ReportMetrics(epoch, values));
  }
  scores_ = std::move(scores);
  return absl::OkStatus();
}

absl::Status Watcher::ReportProgress() {
  int64_t done = 0;
  for (const auto& [epoch, result] : scores_) {
    if (!result.scores.empty()) done = epoch;
  }
  if (done == reported_epoch_) return absl::OkStatus();
  const Clock::time_point now = Clock::now();
  if (reported_epoch_ < 0) start_ = {now, done};
  reported_epoch_ = done;
  job::Progress progress{.done = static_cast<double>(done),
                         .total = static_cast<double>(num_epochs_),
                         .unit = "epoch"};
  if (done > start_.second && done <= num_epochs_) {
    progress.seconds_left = std::chrono::duration<double>(now - start_.first).count() *
                            (num_epochs_ - done) / (done - start_.second);
  }
  return job_.ReportProgress(progress);
}

absl::Status Watcher::PublishUpTo(int64_t last) {
  CAIRN_ASSIGN_OR_RETURN(const auto saved, formats::SavedEpochs(kModels));
  // RETURNN does not know of what has been submitted since it started.
  const formats::WantedEpochs wanted = formats::ReadOwnWantedEpochs();
  const bool all = !keep_epochs_ || wanted.all != spared_.all || wanted.best > spared_.best;
  for (const auto& [epoch, path] : saved) {
    if (published_.contains(epoch) || epoch > last) continue;
    if (!all && !keep_epochs_->contains(epoch) && !wanted.epochs.contains(epoch) &&
        epoch != num_epochs_)
      continue;
    // Under a name of ours, since RETURNN's clean-up may remove its own at any time.
    const fs::path folder = PublishedFolder(epoch);
    const bool bundle = formats::IsTfCheckpoint(path);
    const fs::path published = bundle ? folder : folder / path.filename();
    if (Exists(published)) {
      if (epoch <= handed_over_) continue;  // By an earlier attempt.
      CAIRN_RETURN_IF_ERROR(RemoveAll(published));
    }
    const absl::Status linked = bundle ? LinkInto(path, folder) : LinkOrCopy(path, published);
    if (absl::IsNotFound(linked)) continue;
    CAIRN_RETURN_IF_ERROR(linked);
    CAIRN_RETURN_IF_ERROR(job_.Publish(absl::StrCat("checkpoints.", epoch), published));
    published_.insert(epoch);
  }
  return absl::OkStatus();
}

// Gives the worker a resume state, from which another attempt can go on after the epoch `last`.
absl::Status Watcher::HandOver(int64_t last) {
  const fs::path state = absl::StrCat("state-", ++states_);
  CAIRN_RETURN_IF_ERROR(RemoveAll(state));
  CAIRN_ASSIGN_OR_RETURN(const auto saved, formats::SavedEpochs(kModels));
  for (const auto& [epoch, main] : saved) {
    // A new attempt gets the published ones anyway, and the worker digests each state in full.
    if (epoch > last || (epoch < last && Exists(PublishedFolder(epoch)))) continue;
    const absl::Status linked = LinkInto(main, state / kModels);
    // RETURNN is cleaning up; the next poll finds the folder at rest.
    if (absl::IsNotFound(linked)) return RemoveAll(state);
    CAIRN_RETURN_IF_ERROR(linked);
  }
  if (LastComplete(formats::SavedEpochs(state / kModels).value_or(Saved())) != last) {
    return RemoveAll(state);
  }
  CAIRN_RETURN_IF_ERROR(WriteFile(state / kScores, scores_text_));
  handed_over_ = last;
  scores_are_new_ = false;
  return job_.SaveResumeState(state);
}

absl::Status Watcher::Poll() {
  // Checkpoints first: the scores that are read after them are at least as new.
  CAIRN_ASSIGN_OR_RETURN(const auto saved, formats::SavedEpochs(kModels));
  const int64_t last = LastComplete(saved);
  CAIRN_RETURN_IF_ERROR(ReportScores());
  CAIRN_RETURN_IF_ERROR(ReportProgress());
  if (last == 0 || scores_text_.empty() || (last == handed_over_ && !scores_are_new_)) {
    return absl::OkStatus();
  }
  CAIRN_RETURN_IF_ERROR(PublishUpTo(last));
  return HandOver(last);
}

absl::Status Watcher::PollPatiently() {
  constexpr int kMostFailures = 240;  // About a minute.
  absl::Status status = Poll();
  failed_polls_ = status.ok() ? 0 : failed_polls_ + 1;
  if (failed_polls_ == 1) absl::PrintF("warning: %s; trying again\n", status.message());
  return failed_polls_ < kMostFailures ? absl::OkStatus() : status;
}

absl::Status Watcher::Finish() {
  CAIRN_RETURN_IF_ERROR(Poll());
  return PutBackPublished(handed_over_);
}

}  // namespace cairn::returnn
