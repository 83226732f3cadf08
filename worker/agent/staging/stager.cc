#include "worker/agent/staging/stager.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "proto/workspace/workspace.h"
#include "storage/files/installed.h"
#include "storage/formats/corpora/input_listing.h"
#include "worker/agent/common/assignment.h"
#include "worker/agent/common/ending.h"
#include "worker/agent/common/file_times.h"

namespace cairn::worker {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostStagingNotes = 10;

// Keeps others off the port at which a gang will meet.
Descriptor ReservePort(uint32_t port) {
  Descriptor reservation(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address = {.sin_family = AF_INET,
                               .sin_port = htons(static_cast<uint16_t>(port))};
  return bind(reservation.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0
             ? std::move(reservation)
             : Descriptor();
}

}  // namespace

bool StagesAnything(const v1::Assignment& job) {
  return (job.needs().stage() &&
          std::ranges::any_of(job.consumed(),
                              [](const auto& it) { return it.size_bytes() > 0; })) ||
         std::ranges::any_of(job.inputs(),
                             [](const auto& it) { return !it.staging_key().empty(); });
}

fs::path StagedTable(const fs::path& store, const v1::Assignment& job, uint32_t node) {
  const AttemptPaths paths(job.key().job_id(), job.key().number(), node * LocalRanks(job));
  return store / (paths.stem + ".staged");
}

Stager::~Stager() {
  for (const auto& [original, copy] : copies_) CopyHolder::Touch(copy.folder);
  const fs::path table = StagedTable(store_, job_, job_.node());
  // A slower node may not have seen yet that this one was ready.
  if (job_.needs().nodes() == 1 || truncate(table.c_str(), 0) != 0) unlink(table.c_str());
}

std::optional<v1::Ending> Stager::Run(const CopyHolder::Pause& pause) {
  // A gang's other nodes start once they know where to meet. They are told now, so that they copy
  // while this node does. All then start the job together, or else a fast node would use up
  // needs.time in waiting.
  Descriptor port;
  if (job_.needs().nodes() > 1 && job_.node() == 0) {
    port = ReservePort(job_.master_port());
    v1::Report meeting;
    meeting.set_master_address(job_.master_address());
    meeting.set_master_port(job_.master_port());
    Post(std::move(meeting));
  }
  const CopyHolder::Pause showing = [this, pause](std::chrono::milliseconds time) {
    ShowProgress();
    return pause(time);
  };
  std::optional<v1::Ending> ending = StageAll([this, showing](std::chrono::milliseconds time) {
    return showing(time) && SecondsSoFar() < scratch_.most_seconds();
  });
  const double took = SecondsSoFar();
  scratch_.NoteChange();
  mailbox_.Nudge();
  if (ending) return ending;
  if (const absl::Status written = WriteTable(); !written.ok())
    return MakeEnding(v1::OUTCOME_LAUNCH_FAILED, written.message());
  if (!AwaitOtherNodes(showing)) return MakeEnding(v1::OUTCOME_RETURNED, "");
  WriteLog(took);
  if (!shown_.empty()) {
    v1::Report nothing_to_show;
    nothing_to_show.mutable_progress();
    Post(std::move(nothing_to_show));
  }
  return std::nullopt;
}

std::optional<v1::Ending> Stager::StageAll(const CopyHolder::Pause& pause) {
  const absl::StatusOr<fs::path> folder = scratch_.Open();
  absl::StatusOr<CopyHolder> holder =
      folder.ok() ? CopyHolder::Open(*folder, scratch_.limit_bytes(), pause) : folder.status();
  if (!holder.ok()) {
    NoteUnstaged("all", holder.status());
    return std::nullopt;
  }
  holder_.emplace(*std::move(holder));
  local_copies_.folder = *folder;
  for (const v1::InputCheck& input : job_.inputs()) {
    if (input.staging_key().empty()) continue;
    const absl::Status status =
        Stage(input.staging_key(), input.digest(), input.path(), input.manifest());
    if (absl::IsCancelled(status)) return MakeEnding(v1::OUTCOME_RETURNED, "");
    if (absl::IsDataLoss(status)) {
      return MakeEnding(v1::OUTCOME_INPUT_CHANGED,
                        absl::StrCat("the input ", input.path(), " has changed since it was ",
                                     "submitted; put it back, or submit again"));
    }
    // Apptainer does not open files through the C library, so it is given the copy's path.
    if (status.ok() && input.path() == job_.own_environment().path() &&
        job_.own_environment().type() == kImageType) {
      local_copies_.image = copies_.back().second.folder / "0";
    }
    NoteUnstaged(input.path(), status);
  }
  if (!job_.needs().stage()) return std::nullopt;
  for (const v1::Output& output : job_.consumed()) {
    if (output.size_bytes() == 0) continue;
    const fs::path path = store_ / output.path();
    const absl::Status status = Stage(output.digest(), output.digest(), path, false);
    if (absl::IsCancelled(status)) return MakeEnding(v1::OUTCOME_RETURNED, "");
    if (absl::IsDataLoss(status)) {
      v1::Ending ending = MakeEnding(v1::OUTCOME_OUTPUT_LOST, path.native() + " has been altered");
      ending.set_lost_path(output.path());
      ending.set_lost_is_altered(true);
      return ending;
    }
    NoteUnstaged(path.native(), status);
  }
  return std::nullopt;
}

absl::Status Stager::Stage(const std::string& key, const std::string& digest, const fs::path& path,
                           bool is_manifest) {
  staging_now_ = path;
  CAIRN_ASSIGN_OR_RETURN(const Listing listing, formats::ListInput(path, is_manifest));
  absl::StatusOr<StagedCopy> held = holder_->Hold(key, digest, listing);
  if (absl::IsCancelled(held.status()) && SecondsSoFar() >= scratch_.most_seconds())
    return Invalid("copying has taken a third of the worker's time; ask for longer allocations");
  CAIRN_ASSIGN_OR_RETURN(StagedCopy copy, std::move(held));
  uint32_t number = 0;
  for (const Listing::Entry& entry : listing.entries()) {
    const struct stat& status = entry.status;
    if (!S_ISREG(status.st_mode)) continue;
    files_.push_back({.device = status.st_dev,
                      .inode = status.st_ino,
                      .size = status.st_size,
                      .modified_ns = InNanoseconds(status.st_mtim),
                      .changed_ns = InNanoseconds(status.st_ctim),
                      .copy_changed_ns = copy.changed_ns[number],
                      .folder_offset = static_cast<uint32_t>(folders_.size()),
                      .number = number});
    ++number;
  }
  folders_.append(copy.folder.native()).push_back('\0');
  copies_.emplace_back(path, std::move(copy));
  return absl::OkStatus();
}

void Stager::NoteUnstaged(std::string_view what, const absl::Status& status) {
  if (status.ok()) return;
  notes_.push_back(
      absl::StrCat(what, " is read from the original, and not staged: ", status.message()));
}

double Stager::SecondsSoFar() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

// A job that seems to run, and prints nothing for an hour, would be taken for stuck.
void Stager::ShowProgress() {
  if (job_.node() != 0 || shown_ == staging_now_ || Clock::now() - start_ < 500ms ||
      !mailbox_.IsAcknowledged(KeyOf(job_.key()))) {
    return;
  }
  shown_ = staging_now_;
  v1::Report report;
  report.mutable_progress()->set_message(ToValidUtf8("staging " + shown_.native()));
  Post(std::move(report));
}

void Stager::Post(v1::Report report) const {
  *report.mutable_key() = job_.key();
  mailbox_.Post(std::move(report));
}

absl::Status Stager::WriteTable() {
  std::ranges::sort(files_, hooks::ComesBefore);
  const uint64_t count = files_.size();
  std::string table(reinterpret_cast<const char*>(&count), sizeof count);
  table.append(reinterpret_cast<const char*>(files_.data()), count * sizeof(hooks::StagedFile));
  table += folders_;
  files_ = {};
  const fs::path path = StagedTable(store_, job_, job_.node());
  CAIRN_RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  return WriteFile(path, table);
}

bool Stager::AwaitOtherNodes(const CopyHolder::Pause& pause) const {
  for (uint32_t node = 0; node < job_.needs().nodes(); ++node) {
    const fs::path table = StagedTable(store_, job_, node);
    while (access(table.c_str(), F_OK) != 0) {
      if (!pause(100ms)) return false;
      // Opening the folder makes NFS forget that the file was missing.
      std::error_code ignored;
      const fs::directory_iterator listing(table.parent_path(), ignored);
    }
  }
  return true;
}

void Stager::WriteLog(double seconds) const {
  std::string text;
  int64_t held_bytes = 0;
  int64_t new_bytes = 0;
  for (const auto& [original, copy] : copies_) {
    held_bytes += copy.bytes;
    new_bytes += copy.is_new ? copy.bytes : 0;
  }
  if (!copies_.empty()) {
    absl::StrAppend(&text, "cairn: ", FormatBytes(held_bytes), " is staged in ",
                    local_copies_.folder.native(), "; ",
                    new_bytes == 0 ? "it was there already"
                                   : absl::StrCat("copying ", FormatBytes(new_bytes), " took ",
                                                  FormatSeconds(seconds)),
                    "\n");
  }
  for (size_t i = 0; i < std::min(notes_.size(), kMostStagingNotes); ++i)
    absl::StrAppend(&text, "cairn: ", notes_[i], "\n");
  if (notes_.size() > kMostStagingNotes)
    absl::StrAppend(&text, "cairn: so are ", notes_.size() - kMostStagingNotes, " more\n");
  const fs::path log =
      store_ / AttemptPaths(job_.key().job_id(), job_.key().number(), FirstRank(job_)).log();
  // The job's start will say why its log cannot be written.
  if (const auto file = OpenFile(log, O_WRONLY | O_CREAT | O_APPEND); file.ok())
    WriteAll(*file, text, log).IgnoreError();
}

std::optional<v1::Ending> Stager::Check() const {
  for (const auto& [original, copy] : copies_) {
    if (!copy.WasAltered()) continue;
    return MakeEnding(v1::OUTCOME_INPUT_CHANGED,
                      absl::StrCat("the copy of ", original.native(), " in ", copy.folder.native(),
                                   " was changed while the job ran; run it again"));
  }
  return std::nullopt;
}

}  // namespace cairn::worker
