#include "client/experiment/experiment_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/text.h"
#include "base/units.h"
#include "client/experiment/encoding.h"
#include "client/experiment/expand.h"
#include "client/experiment/limits.h"
#include "client/experiment/outline.h"
#include "client/experiment/override.h"
#include "client/experiment/python_recipe.h"
#include "client/experiment/sweep.h"
#include "google/protobuf/arena.h"
#include "storage/files/file.h"

namespace cairn::experiment {
namespace {

constexpr uint64_t kPieceBytes = 1 << 20;
// A file up to these sizes is written out once on trial, so that its mistakes are found before a
// server is called. For a larger one that would take noticeable time.
constexpr uint64_t kJobsCheckedAtOnce = 5000;
constexpr uint64_t kBytesCheckedAtOnce = 16 << 20;

// The limit is also checked while reading, since the size of a pipe is not known ahead.
absl::StatusOr<std::string> ReadWithinLimit(const fs::path& path) {
  const absl::StatusOr<Descriptor> file = OpenFile(path, O_RDONLY);
  if (!file.ok()) return Invalid(file.status().message());
  std::error_code no_size;
  const uintmax_t size = fs::file_size(path, no_size);
  std::string bytes;
  std::string block(1 << 16, '\0');
  while (bytes.size() <= kMaxFileBytes && (no_size || size <= kMaxFileBytes)) {
    const ssize_t length = read(file->get(), block.data(), block.size());
    if (length == 0) return bytes;
    if (length < 0 && errno != EINTR) return Invalid(FileError(errno, "read", path).message());
    if (length > 0) bytes.append(block, 0, length);
  }
  return Invalid(path.native(), ": the file is past the limit of ", FormatBytes(kMaxFileBytes));
}

void AddInputs(const Outline& outline, v1::Experiment& piece) {
  for (const Input& input : outline.inputs) {
    v1::Input& added = *piece.add_inputs();
    added.set_name(input.name);
    added.set_path(input.path);
    added.set_id(input.id);
    added.set_manifest(input.manifest);
    added.set_stage(input.stage);
    added.mutable_source()->set_file(outline.document.name());
    added.mutable_source()->set_line(input.line);
  }
}

}  // namespace

absl::StatusOr<ExperimentFile> ExperimentFile::Load(const fs::path& path,
                                                    const std::vector<std::string>& overrides) {
  if (absl::AsciiStrToLower(path.extension().native()) == ".py") {
    CAIRN_ASSIGN_OR_RETURN(std::vector<v1::Experiment> pieces, ReadPythonRecipe(path, overrides));
    ExperimentFile file;
    for (const v1::Experiment& piece : pieces) file.job_count_ += piece.jobs_size();
    file.recipe_pieces_ = std::make_shared<std::vector<v1::Experiment>>(std::move(pieces));
    return file;
  }
  CAIRN_ASSIGN_OR_RETURN(std::string bytes, ReadWithinLimit(path));
  return Parse(std::move(bytes), path, overrides);
}

absl::StatusOr<ExperimentFile> ExperimentFile::Parse(std::string bytes, const fs::path& path,
                                                     const std::vector<std::string>& overrides) {
  std::error_code error;
  const bool piped = fs::is_other(path, error);
  const fs::path folder = piped ? fs::current_path(error) : fs::absolute(path, error).parent_path();
  const auto outline = std::make_shared<Outline>(ToValidUtf8(path.native()), folder);
  Document& document = outline->document;
  CAIRN_ASSIGN_OR_RETURN(std::string text, DecodeText(std::move(bytes), document.name()));
  CAIRN_ASSIGN_OR_RETURN(const Node* root, document.Parse(std::move(text)));
  for (const std::string& assignment : overrides) {
    if (!root->is_map()) break;  // Outline::Read gives the better message for this.
    CAIRN_ASSIGN_OR_RETURN(root, Override(document, *root, assignment));
  }
  CAIRN_RETURN_IF_ERROR(outline->Read(*root));
  ExperimentFile file;
  CAIRN_ASSIGN_OR_RETURN(file.job_count_, ResolveSweeps(*outline));
  file.outline_ = outline;
  if (!piped) file.origin_ = ToValidUtf8((fs::canonical(folder, error) / path.filename()).native());
  if (file.job_count_ <= kJobsCheckedAtOnce && outline->written_bytes <= kBytesCheckedAtOnce) {
    CAIRN_RETURN_IF_ERROR(file.Expand([](const v1::Experiment&) { return absl::OkStatus(); }));
  }
  return file;
}

const std::string& ExperimentFile::name() const {
  return outline_ != nullptr ? outline_->name : recipe_pieces_->front().name();
}

absl::Status ExperimentFile::Expand(
    const std::function<absl::Status(const v1::Experiment& piece)>& take) const {
  if (recipe_pieces_ != nullptr) {
    for (const v1::Experiment& piece : *recipe_pieces_) CAIRN_RETURN_IF_ERROR(take(piece));
    return absl::OkStatus();
  }
  using google::protobuf::Arena;
  // Without a block to keep, each piece's memory would go back to the system and be faulted in
  // anew.
  constexpr size_t kBlockBytes = 16 * kPieceBytes;
  const auto block = std::make_unique_for_overwrite<char[]>(kBlockBytes);
  Arena arena(block.get(), kBlockBytes);
  auto* piece = Arena::Create<v1::Experiment>(&arena);
  piece->set_name(outline_->name);
  piece->set_origin(origin_);
  if (outline_->environment) *piece->mutable_environment() = *outline_->environment;
  AddInputs(*outline_, *piece);
  uint64_t bytes = 0;
  uint64_t bytes_taken = 0;
  for (const Job& job : outline_->jobs) {
    for (size_t row = 0; row < job.points->rows; ++row) {
      if (bytes - bytes_taken >= kPieceBytes) {
        CAIRN_RETURN_IF_ERROR(take(*piece));
        bytes_taken = bytes;
        arena.Reset();
        piece = Arena::Create<v1::Experiment>(&arena);
      }
      CAIRN_ASSIGN_OR_RETURN(const uint64_t more,
                             ExpandJob(*outline_, job, row, *piece->add_jobs()));
      bytes += more;
      if (bytes > kMaxExperimentBytes) {
        return outline_->document.Error(job.line, "with its sweeps written out, the experiment is ",
                                        "past the limit of ", FormatBytes(kMaxExperimentBytes));
      }
    }
  }
  return take(*piece);
}

absl::StatusOr<v1::Experiment> ExperimentFile::ToExperiment() const {
  v1::Experiment whole;
  CAIRN_RETURN_IF_ERROR(Expand([&](const v1::Experiment& piece) {
    whole.MergeFrom(piece);
    return absl::OkStatus();
  }));
  return whole;
}

}  // namespace cairn::experiment
