#include "storage/files/pytorch.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/shell_word.h"

namespace cairn {
namespace {

constexpr int kPyTorchRecordFormat = 1;

// From the line `__version__ = '2.13.0+cu130'`.
std::string VersionIn(std::string_view version_file) {
  for (std::string_view line : absl::StrSplit(version_file, '\n')) {
    if (absl::ConsumePrefix(&line, "__version__ = '")) {
      return std::string(line.substr(0, line.find('\'')));
    }
  }
  return "an unknown version";
}

}  // namespace

fs::path LibraryFolder() { return ProgramFolder().parent_path() / "lib/cairn"; }

absl::StatusOr<LinkedPyTorch> LinkedPyTorch::Read() {
  const fs::path file = LibraryFolder() / "pytorch.json";
  const auto damaged = [](std::string_view cause) {
    return absl::FailedPreconditionError(absl::StrCat(cause, "; build or install cairn whole"));
  };
  const absl::StatusOr<std::string> text = ReadFile(file);
  if (!text.ok()) return damaged(text.status().message());
  // The installation's own files are named from that folder, so that it can be moved.
  const auto place = [&](const std::string& path) {
    return path.empty() ? fs::path() : file.parent_path() / path;
  };
  try {
    const nlohmann::json record = nlohmann::json::parse(*text);
    if (record.at("format") != kPyTorchRecordFormat) {
      return damaged(file.native() + " is of another version of cairn");
    }
    LinkedPyTorch torch = {.version = record.at("version"),
                           .python = place(record.at("python")),
                           .is_users = record.at("is_users"),
                           .folder = place(record.at("folder")),
                           .version_file = record.at("version_file"),
                           .library_sizes = record.at("library_sizes"),
                           .clone = record.at("clone").get<std::string>(),
                           .repair = record.at("repair")};
    for (const nlohmann::json& folder : record.at("library_folders")) {
      torch.library_folders.push_back(place(folder));
    }
    return torch;
  } catch (const nlohmann::json::exception& error) {
    return damaged(absl::StrCat(file.native(), " is damaged (", error.what(), ")"));
  }
}

absl::Status LinkedPyTorch::CheckUnchanged() const {
  const auto changed = [&](const auto&... how) {
    return absl::FailedPreconditionError(absl::StrCat("cairn's trainer was compiled for PyTorch ",
                                                      version, " in ", folder.native(), ", ",
                                                      how..., Remedy()));
  };
  const absl::StatusOr<std::string> now = ReadFile(folder / "version.py");
  if (absl::IsNotFound(now.status())) {
    return changed("which has been removed; ",
                   is_users ? "install PyTorch in that environment again, and then " : "");
  }
  if (!now.ok()) return now.status();
  if (VersionIn(*now) != version) {
    return changed("which has been replaced by ", VersionIn(*now), "; ");
  }
  if (*now != version_file) return changed("which has been replaced by another build; ");
  for (const auto& [name, size] : library_sizes) {
    if (std::error_code error; fs::file_size(folder / "lib" / name, error) != size) {
      return changed("whose ", name, error ? " has been removed; " : " has changed; ");
    }
  }
  return absl::OkStatus();
}

std::string LinkedPyTorch::Remedy() const {
  std::error_code ignored;
  const bool has_clone = !clone.empty() && fs::exists(clone / "dev", ignored);
  std::string command = has_clone ? ShellWord((clone / "dev").native()) : "./dev";
  const std::string prefix = ProgramFolder().parent_path();
  for (const std::string& word : repair) {
    absl::StrAppend(&command, " ", ShellWord(word == "PREFIX" ? prefix : word));
  }
  return absl::StrCat("run `", command, "`", has_clone ? "" : " in a clone of cairn");
}

}  // namespace cairn
