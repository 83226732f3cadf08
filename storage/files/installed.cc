#include "storage/files/installed.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/files/digest.h"

namespace cairn {
namespace {

constexpr size_t kOriginDigits = 12;

bool IsPresent(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// The names in the folder, sorted. A folder that is not there has none.
absl::StatusOr<std::vector<std::string>> NamesIn(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory)
    return FileError(error.value(), "list", folder);
  std::ranges::sort(names);
  return names;
}

// The first `count` numbers of a version such as 3.12.3.final.0.
std::string LeadingNumbers(std::string_view version, size_t count) {
  std::vector<std::string_view> numbers = absl::StrSplit(version, absl::ByAnyChar(".-"));
  numbers.resize(std::min(numbers.size(), count));
  return absl::StrJoin(numbers, ".");
}

absl::StatusOr<std::map<std::string, std::string>> ReadVenvSettings(const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(folder / "pyvenv.cfg"));
  std::map<std::string, std::string> settings;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::pair<std::string_view, std::string_view> sides =
        absl::StrSplit(line, absl::MaxSplits('=', 1));
    settings[absl::AsciiStrToLower(absl::StripAsciiWhitespace(sides.first))] =
        absl::StripAsciiWhitespace(sides.second);
  }
  return settings;
}

// Adds the folders in which that Python may keep packages, also in the layouts of Debian and Red
// Hat.
void AddSiteFolders(const fs::path& prefix, std::string_view version,
                    std::vector<fs::path>& sites) {
  const std::string python = "python" + LeadingNumbers(version, 2);
  for (const fs::path& root : {prefix / "local", prefix}) {
    for (const char* lib : {"lib64", "lib"}) {
      sites.push_back(root / lib / python / "site-packages");
      sites.push_back(root / lib / (python + "t") / "site-packages");
    }
    sites.push_back(root / "lib" / python / "dist-packages");
  }
  sites.push_back(prefix / "lib/python3/dist-packages");
}

// One environment borrows another's packages through a .pth file that names their folder, by
// itself or in quotes in a line of Python.
absl::Status AddBorrowedFolders(const fs::path& file, std::vector<fs::path>& sites) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  for (std::string_view line : absl::StrSplit(text, absl::ByAnyChar("\n'\""))) {
    line = absl::StripSuffix(absl::StripAsciiWhitespace(line), "/");
    if (line.ends_with("/site-packages") || line.ends_with("/dist-packages"))
      sites.push_back(file.parent_path() / line);
  }
  return absl::OkStatus();
}

// Of two packages with one name, that of the earlier folder is the one that is imported.
absl::StatusOr<Packages> ReadPackages(std::vector<fs::path> sites) {
  Packages packages;
  std::vector<fs::path> seen;
  for (size_t i = 0; i < sites.size(); ++i) {
    if (!IsPresent(sites[i])) continue;
    std::error_code error;
    const fs::path site = fs::canonical(sites[i], error);
    if (error) return FileError(error.value(), "list", sites[i]);
    if (std::ranges::count(seen, site) > 0) continue;
    seen.push_back(site);
    CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesIn(site));
    Packages here;
    for (const std::string& name : names) {
      if (name.ends_with(".pth")) AddBorrowedFolders(site / name, sites).IgnoreError();
      if (const std::optional<Package> package = PythonPackageOf(name)) {
        std::string& version = here[package->first];
        absl::StrAppend(&version, version.empty() ? "" : " and ", package->second,
                        OriginOf(site / name));
      }
    }
    packages.merge(here);
  }
  return packages;
}

// The lines at the start of a script in which pip names the environment's Python.
std::vector<std::string_view> InterpreterLines(std::string_view script) {
  if (!script.starts_with("#!")) return {};
  std::vector<std::string_view> lines = absl::StrSplit(script, absl::MaxSplits('\n', 2));
  lines.resize(std::min<size_t>(lines.size(), 2));
  std::erase_if(lines,
                [](std::string_view line) { return !absl::StrContains(line, "/bin/python"); });
  return lines;
}

std::string StartOfFile(const fs::path& file) {
  constexpr size_t kTwoLongLines = 1024;
  return ReadRange(file, 0, kTwoLongLines).value_or("");
}

// The scripts of a copied environment still run the Python of the original, with its packages.
absl::Status CheckScripts(const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesIn(folder / "bin"));
  for (const std::string& name : names) {
    const fs::path script = folder / "bin" / name;
    std::error_code error;
    const std::string start = fs::is_regular_file(script, error) ? StartOfFile(script) : "";
    for (const std::string_view line : InterpreterLines(start)) {
      const size_t first = line.find('/');
      const fs::path other = line.substr(first, line.find("/bin/python") - first);
      if (other.empty() || !IsPresent(other / "pyvenv.cfg") || fs::equivalent(other, folder, error))
        continue;
      return Invalid(script.native(), " runs the Python of ", other.native(),
                     "; a virtual environment cannot be copied, so make this one again");
    }
  }
  return absl::OkStatus();
}

// RECORD has a digest of each file. Scripts name their interpreter, and the dist-info folder the
// place that the package came from, so those parts differ between equal installations.
std::string DigestOfRecord(const fs::path& dist_info) {
  const std::string text = ReadFile(dist_info / "RECORD").value_or("");
  std::vector<std::string> lines;
  for (const std::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    const std::string_view name = line.substr(0, line.find(",sha"));
    if (name == line ||
        (absl::StrContains(name, ".dist-info/") && !name.ends_with("/entry_points.txt"))) {
      continue;
    }
    const fs::path file = dist_info.parent_path() / name;
    const std::string start = name.starts_with("..") ? StartOfFile(file) : "";
    const std::vector<std::string_view> interpreter = InterpreterLines(start);
    if (interpreter.empty()) {
      lines.emplace_back(line);
      continue;
    }
    const std::string script = ReadFile(file).value_or("");
    lines.push_back(
        absl::StrCat(name, ",", DigestOf(absl::StrReplaceAll(script, {{interpreter[0], ""}}))));
  }
  std::ranges::sort(lines);
  return DigestOf(absl::StrJoin(lines, "\n"));
}

absl::Status AddVariables(const fs::path& file, const char* pointer, Activation& activation) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  const auto whole = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!whole.is_object()) return Invalid(file.native(), " is not a JSON object; mend or remove it");
  const nlohmann::json variables =
      whole.value(nlohmann::json::json_pointer(pointer), nlohmann::json::object());
  for (const auto& [name, value] : variables.items()) {
    // That is how `conda env config vars unset` leaves one.
    if (value == "***unset***") {
      activation.variables.erase(name);
    } else {
      activation.variables[name] = value.is_string() ? value.get<std::string>() : value.dump();
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> DigestOfInstalled(const Installed& installed, const fs::path& folder,
                                              const Activation& activation) {
  Sha256 hash;
  const auto add = [&](std::string_view part, std::string_view name, std::string_view value) {
    for (const std::string_view field : {part, name, value}) {
      hash.Update(field);
      hash.Update({"\0", 1});
    }
  };
  // Conda writes the environment's place into what it installs.
  std::error_code ignored;
  const std::string real = fs::canonical(folder, ignored);
  const auto placeless = [&](std::string_view text) {
    return absl::StrReplaceAll(text, {{real, "$CONDA_PREFIX"}, {folder.native(), "$CONDA_PREFIX"}});
  };
  add("python", "", installed.python_version);
  for (const auto& [name, version] : installed.packages) add("package", name, version);
  for (const auto& [name, version] : installed.conda_packages) add("conda", name, version);
  for (const auto& [name, value] : activation.variables) add("variable", name, placeless(value));
  for (const fs::path& script : activation.scripts) {
    CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(script));
    add("script", script.filename().native(), placeless(text));
  }
  return hash.Finish();
}

bool HasEnvironmentsMark(const fs::path& folder) {
  return IsPresent(folder / "pyvenv.cfg") || IsPresent(folder / "conda-meta");
}

}  // namespace

absl::StatusOr<std::string_view> TypeOfEnvironment(const fs::path& path) {
  if (IsPresent(path / "pyvenv.cfg")) return kVenvType;
  if (IsPresent(path / "conda-meta")) return kCondaType;
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (absl::StrContains(path.native(), ":/") && error) {
    return Invalid(path.native(), " is no file; fetch an image first, with `apptainer pull`");
  }
  if (error == std::errc::no_such_file_or_directory) {
    return Invalid(path.native(),
                   " does not exist; give an image file or an environment's folder, ",
                   "which for conda is what `conda env list` shows beside its name");
  }
  if (error) return FileError(error.value(), "read", path);
  if (fs::is_regular_file(status)) {
    CAIRN_ASSIGN_OR_RETURN(const std::string start, ReadRange(path, 0, 64));
    if (start.starts_with("hsqs") || absl::StrContains(start, "SIF_MAGIC") ||
        absl::StrContains(start, "run-singularity")) {
      return kImageType;
    }
  }
  if (IsPresent(path / ".singularity.d")) {
    return Invalid(path.native(), " is a sandbox, which has no digest; make an image file of it ",
                   "with `apptainer build`");
  }
  for (const fs::path& above : {path.parent_path(), path.parent_path().parent_path()}) {
    if (!HasEnvironmentsMark(above)) continue;
    return Invalid(path.native(), " is a part of an environment; give its folder, ",
                   above.native());
  }
  return Invalid(path.native(),
                 " is neither a virtual environment, with a pyvenv.cfg, nor a conda ",
                 "environment, with a conda-meta, nor an Apptainer image; make one of these first");
}

std::optional<Package> PythonPackageOf(std::string_view entry) {
  const bool is_link = absl::ConsumeSuffix(&entry, ".egg-link");
  // What starts with a tilde is left over from an interrupted pip.
  if (entry.starts_with('~') ||
      !(is_link || absl::ConsumeSuffix(&entry, ".dist-info") ||
        absl::ConsumeSuffix(&entry, ".egg-info") || absl::ConsumeSuffix(&entry, ".egg"))) {
    return std::nullopt;
  }
  std::vector<std::string_view> parts = {entry, "editable"};
  if (!is_link) parts = absl::StrSplit(entry, '-');
  const std::string name =
      absl::StrReplaceAll(absl::AsciiStrToLower(parts[0]), {{"_", "-"}, {".", "-"}});
  return Package(ToValidUtf8(name), parts.size() > 1 ? ToValidUtf8(parts[1]) : "unknown");
}

std::optional<Package> CondaPackageOf(std::string_view entry) {
  if (!absl::ConsumeSuffix(&entry, ".json") || std::ranges::count(entry, '-') < 2)
    return std::nullopt;
  const size_t dash = entry.substr(0, entry.rfind('-')).rfind('-');
  return Package(ToValidUtf8(entry.substr(0, dash)), ToValidUtf8(entry.substr(dash + 1)));
}

std::string OriginOf(const fs::path& dist_info) {
  const absl::StatusOr<std::string> text = ReadFile(dist_info / "direct_url.json");
  // Conda's packages are built from folders, and its own list tells their builds apart.
  if (!text.ok() || ReadFile(dist_info / "INSTALLER").value_or("").starts_with("conda")) return "";
  const auto origin = nlohmann::json::parse(*text, nullptr, /*allow_exceptions=*/false);
  const nlohmann::json::json_pointer commit("/vcs_info/commit_id");
  const nlohmann::json::json_pointer editable("/dir_info/editable");
  if (origin.contains(commit) && origin[commit].is_string()) {
    return absl::StrCat(
        " (commit ", ToValidUtf8(origin[commit].get<std::string>().substr(0, kOriginDigits)), ")");
  }
  if (origin.contains(editable) && origin[editable] == true) return " (editable)";
  return absl::StrCat(" (files ", DigestOfRecord(dist_info).substr(0, kOriginDigits), ")");
}

absl::StatusOr<Activation> Activation::Of(const fs::path& folder) {
  Activation activation;
  const fs::path settings = folder / "etc/conda/env_vars.d";
  CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> files, NamesIn(settings));
  for (const std::string& name : files) {
    CAIRN_RETURN_IF_ERROR(AddVariables(settings / name, "", activation));
  }
  if (const fs::path state = folder / "conda-meta/state"; IsPresent(state)) {
    CAIRN_RETURN_IF_ERROR(AddVariables(state, "/env_vars", activation));
  }
  const fs::path scripts = folder / "etc/conda/activate.d";
  CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesIn(scripts));
  for (const std::string& name : names) {
    if (name.ends_with(".sh")) activation.scripts.push_back(scripts / name);
  }
  return activation;
}

absl::StatusOr<Installed> Installed::In(const fs::path& folder) {
  CAIRN_ASSIGN_OR_RETURN(const std::string_view type, TypeOfEnvironment(folder));
  Installed installed;
  Activation activation;
  std::vector<fs::path> sites;
  if (type == kVenvType) {
    CAIRN_ASSIGN_OR_RETURN(auto settings, ReadVenvSettings(folder));
    installed.python_version = ToValidUtf8(
        LeadingNumbers(settings[settings.contains("version") ? "version" : "version_info"], 3));
    if (installed.python_version.empty()) {
      return Invalid((folder / "pyvenv.cfg").native(),
                     " gives no version; make the environment again");
    }
    CAIRN_RETURN_IF_ERROR(CheckScripts(folder));
    AddSiteFolders(folder, installed.python_version, sites);
    if (absl::EqualsIgnoreCase(settings["include-system-site-packages"], "true")) {
      // `home` may only hold a link to the Python, as ~/.local/bin often does.
      std::error_code error;
      const fs::path python = fs::canonical(folder / "bin/python3", error);
      if (!error)
        AddSiteFolders(python.parent_path().parent_path(), installed.python_version, sites);
      AddSiteFolders(fs::path(settings["home"]).parent_path(), installed.python_version, sites);
    }
  } else {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesIn(folder / "conda-meta"));
    for (const std::string& name : names) {
      if (const auto package = CondaPackageOf(name)) installed.conda_packages.insert(*package);
    }
    if (const auto python = installed.conda_packages.find("python");
        python != installed.conda_packages.end()) {
      installed.python_version = LeadingNumbers(python->second, 3);
      AddSiteFolders(folder, installed.python_version, sites);
    }
    CAIRN_ASSIGN_OR_RETURN(activation, Activation::Of(folder));
  }
  CAIRN_ASSIGN_OR_RETURN(installed.packages, ReadPackages(std::move(sites)));
  CAIRN_ASSIGN_OR_RETURN(installed.digest, DigestOfInstalled(installed, folder, activation));
  return installed;
}

}  // namespace cairn
