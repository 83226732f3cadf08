#include "worker/agent/environment/entry.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "storage/files/installed.h"
#include "worker/agent/common/hooks_library.h"
#include "worker/agent/environment/binds.h"
#include "worker/agent/hooks/protocol.h"

namespace cairn::worker {
namespace {

// These lead to the packages of whichever environment the worker was started in. A name that ends
// in a star stands for all that start so.
constexpr std::string_view kOfOtherEnvironments =
    "PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONSTARTUP PYTHONEXECUTABLE PYTHONPLATLIBDIR "
    "CAIRN_PYTHON VIRTUAL_ENV* CONDA_PREFIX* CONDA_DEFAULT_ENV CONDA_SHLVL CONDA_PROMPT_MODIFIER "
    "CONDA_BACKUP_* CONDA_STACKED_*";
// These lead to this machine's software, which an image is to replace. Apptainer itself keeps PATH
// and LD_LIBRARY_PATH out.
constexpr std::string_view kOfThisMachine =
    "LD_PRELOAD LD_AUDIT LIBRARY_PATH CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH PKG_CONFIG_PATH "
    "CMAKE_PREFIX_PATH CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CUDA_HOME CUDA_PATH CUDA_ROOT "
    "OPAL_PREFIX PERL5LIB PERLLIB R_HOME R_LIBS* JULIA_DEPOT_PATH JULIA_LOAD_PATH NODE_PATH "
    "RUBYLIB GEM_HOME GEM_PATH CLASSPATH JAVA_HOME CONDA_* MAMBA_* BASH_ENV BASH_FUNC_* "
    "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE";

bool MatchesAny(std::string_view name, std::string_view patterns) {
  for (std::string_view pattern : absl::StrSplit(patterns, ' ')) {
    if (absl::ConsumeSuffix(&pattern, "*") ? name.starts_with(pattern) : name == pattern)
      return true;
  }
  return false;
}

bool WouldLeak(std::string_view name, bool into_image) {
  if (!into_image) return MatchesAny(name, kOfOtherEnvironments);
  // Apptainer passes these on without their prefix.
  absl::ConsumePrefix(&name, "APPTAINERENV_");
  absl::ConsumePrefix(&name, "SINGULARITYENV_");
  return MatchesAny(name, kOfOtherEnvironments) || MatchesAny(name, kOfThisMachine);
}

bool IsShellName(std::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

std::string ExportLine(std::string_view name, std::string_view value) {
  return absl::StrCat("export ", name, "=", SingleQuoted(value), "\n");
}

// Puts `value` in front of what the variable has by then.
std::string PrependLine(std::string_view name, std::string_view value) {
  return absl::StrCat("export ", name, "=", SingleQuoted(value), "\"${", name, ":+:$", name,
                      "}\"\n");
}

// Commands that end the job with this cause.
std::string FailWith(const std::string& message, const std::string& events) {
  const nlohmann::json event = {{"event", "error"}, {"message", message}};
  const std::string line = event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return absl::StrCat("printf 'cairn: %s\\n' ", SingleQuoted(message), " >&2; printf '%s\\n' ",
                      SingleQuoted(line), " >>", SingleQuoted(events), "; exit 127");
}

std::string ValueIn(const std::map<std::string, std::string>& variables, const char* name) {
  const auto found = variables.find(name);
  return found == variables.end() ? "" : found->second;
}

std::string FindOnPath(std::string_view path, const char* program) {
  for (const std::string_view folder : absl::StrSplit(path, ':')) {
    std::string file = absl::StrCat(folder, "/", program);
    if (folder.starts_with('/') && access(file.c_str(), X_OK) == 0) return file;
  }
  return "";
}

// Apptainer reads this as a line of CSV, which unlike --bind can hold any path.
std::string MountOption(const fs::path& path) {
  const std::string cell = absl::StrReplaceAll(path.native(), {{"\"", "\"\""}});
  return absl::StrCat("type=bind,\"source=", cell, "\",\"destination=", cell, "\"");
}

}  // namespace

absl::StatusOr<EnvironmentEntry> EnvironmentEntry::Plan(const fs::path& store,
                                                        const v1::Assignment& job,
                                                        const std::vector<std::string>& inherited,
                                                        const LocalCopies& copies) {
  EnvironmentEntry entry;
  entry.environment_ = job.own_environment();
  if (!job.environment().empty()) entry.passed_ = inherited;
  const bool is_image = entry.environment_.type() == kImageType;
  Variables variables;
  entry.words_ = {"/usr/bin/env"};
  for (const std::string& text : inherited) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(text, absl::MaxSplits('=', 1));
    variables.insert(variable);
    if (WouldLeak(variable.first, is_image))
      entry.words_.insert(entry.words_.end(), {"-u", variable.first});
  }
  CAIRN_RETURN_IF_ERROR(is_image ? entry.PlanImage(store, job, variables, copies)
                                 : entry.PlanFolder(job, variables));
  return entry;
}

absl::Status EnvironmentEntry::PlanImage(const fs::path& store, const v1::Assignment& job,
                                         const Variables& inherited, const LocalCopies& copies) {
  std::string program = FindOnPath(ValueIn(inherited, "PATH"), "apptainer");
  if (program.empty()) program = FindOnPath(ValueIn(inherited, "PATH"), "singularity");
  if (program.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat(environment_.path(), " needs `apptainer`, which is not on the worker's PATH; ",
                     "load its module before the worker starts, as with `setup` in site.yaml"));
  }
  words_.insert(words_.end(), {program, "--quiet", "exec"});
  // Root would otherwise ask for every capability, and a job needs none.
  if (geteuid() == 0) words_.emplace_back("--no-privs");
  if (!job.gpus().empty()) words_.emplace_back("--nv");
  CAIRN_ASSIGN_OR_RETURN(const std::vector<fs::path> binds,
                         BindsFor(store, job, {copies.folder, ValueIn(inherited, "TMPDIR")}));
  for (const fs::path& path : binds) words_.insert(words_.end(), {"--mount", MountOption(path)});
  image_ = copies.image.empty() ? environment_.path() : copies.image.native();
  activation_ = ExportLine("CAIRN_PYTHON", "python3");
  return absl::OkStatus();
}

absl::Status EnvironmentEntry::PlanFolder(const v1::Assignment& job, const Variables& inherited) {
  const fs::path folder = environment_.path();
  // A program that this environment lacks must not be taken from the worker's, with its Python.
  const auto is_of_the_workers = [&](std::string_view entry) {
    return std::ranges::any_of(std::array{"VIRTUAL_ENV", "CONDA_PREFIX"}, [&](const char* name) {
      const std::string outer = ValueIn(inherited, name);
      return !outer.empty() && outer != folder && entry.starts_with(outer + "/");
    });
  };
  for (const char* name : {"PATH", "LD_LIBRARY_PATH"}) {
    if (!inherited.contains(name)) continue;
    std::vector<std::string_view> entries = absl::StrSplit(inherited.at(name), ':');
    std::erase_if(entries, is_of_the_workers);
    activation_ += ExportLine(name, absl::StrJoin(entries, ":"));
  }
  activation_ += PrependLine("PATH", (folder / "bin").native());
  if (!job.program().empty())
    activation_ += ExportLine("CAIRN_PYTHON", (folder / "bin/python3").native());
  if (environment_.type() == kVenvType) {
    activation_ += ExportLine("VIRTUAL_ENV", folder.native());
    return absl::OkStatus();
  }
  CAIRN_ASSIGN_OR_RETURN(const Activation activation, Activation::Of(folder));
  absl::StrAppend(&activation_, ExportLine("CONDA_PREFIX", folder.native()),
                  ExportLine("CONDA_DEFAULT_ENV", folder.native()), ExportLine("CONDA_SHLVL", "1"));
  for (const auto& [name, value] : activation.variables) {
    if (IsShellName(name)) activation_ += ExportLine(name, value);
  }
  // What the scripts source is the job's code too, so the hooks watch them.
  if (!activation.scripts.empty()) {
    words_.push_back("LD_PRELOAD=" + WithHooks(ValueIn(inherited, "LD_PRELOAD")));
  }
  // Inside a function, a script cannot replace the command's words.
  activation_ += "cairn_source() { . \"$cairn_script\"; }\n";
  for (const fs::path& script : activation.scripts) {
    absl::StrAppend(&activation_, "cairn_script=", SingleQuoted(script.native()),
                    "; cairn_source\n");
  }
  return absl::OkStatus();
}

absl::Status EnvironmentEntry::Wrap(supervisor::Process& process) const {
  const std::string& path = environment_.path();
  // An activation script that ends the shell with 0 must not pass for the job's success.
  std::string script = absl::StrCat(
      "cairn_ended() { ", FailWith("an activation script of " + path + " failed", process.events),
      "; }\ntrap cairn_ended EXIT\n", activation_, "trap - EXIT\ncd ", SingleQuoted(process.folder),
      " || exit\n", ExportLine("PYTHONNOUSERSITE", "1"),
      ExportLine("CAIRN_RUNS_IN", environment_.type()));
  std::string odd_variables;
  for (const std::string& text : process.environment) {
    const auto [name, value] = std::pair<std::string_view, std::string_view>(
        absl::StrSplit(text, absl::MaxSplits('=', 1)));
    if (name == "LD_PRELOAD") {
      absl::StrAppend(&script, "export LD_PRELOAD=\"${LD_PRELOAD:+$LD_PRELOAD:}\"",
                      SingleQuoted(value), "\n");
    } else if (name == "PYTHONPATH") {
      script += PrependLine(name, value);
    } else if (name == "PATH" && image_.empty()) {
      script += ExportLine(name, absl::StrCat(path, "/bin:", value));
    } else if (IsShellName(name)) {
      script += ExportLine(name, value);
    } else {
      absl::StrAppend(&odd_variables, " ", SingleQuoted(text));
    }
  }
  const std::string& program = process.argv[0];
  const std::string missing =
      program == "/bin/bash"
          ? absl::StrCat(path,
                         " has no /bin/bash, which a `run` string needs; give `run` as a list")
          : absl::StrCat("cannot run ", program, ": there is no such program in ", path);
  absl::StrAppend(&script, "command -v \"$1\" >/dev/null || { ", FailWith(missing, process.events),
                  "; }\nexec ", odd_variables.empty() ? "" : "env --" + odd_variables + " ",
                  "\"$@\"\n");
  const std::string file = process.folder + kEntryScriptEnding;
  CAIRN_RETURN_IF_ERROR(WriteFile(file, script));
  std::vector<std::string> words = words_;
  if (image_.empty()) {
    for (const std::string& text : process.environment) {
      if (text.starts_with(absl::StrCat(hooks::kTraceVariable, "="))) words.push_back(text);
    }
    words.insert(words.end(), {"/bin/bash", "--norc", file});
  } else {
    words.insert(words.end(), {"--pwd", process.folder, image_, "/bin/sh", file});
  }
  process.argv.insert(process.argv.begin(), words.begin(), words.end());
  process.environment = passed_;
  return absl::OkStatus();
}

size_t CountEntryWords(const supervisor::Process& process) {
  const auto script = std::ranges::find(process.argv, process.folder + kEntryScriptEnding);
  return script == process.argv.end() ? 0 : script - process.argv.begin() + 1;
}

}  // namespace cairn::worker
