// Kinds that know nothing of speech or models.
#include <set>

#include "base/status.h"
#include "proto/spec/kinds/families.h"
#include "proto/spec/names.h"

namespace cairn::spec {
namespace {

absl::Status CheckOutputDeclarations(const Json& params) {
  std::set<std::string> names;
  const auto declare = [&](const std::string& name) {
    CAIRN_RETURN_IF_ERROR(CheckName(name, "output"));
    return names.insert(name).second ? absl::OkStatus()
                                     : Invalid("the output '", name, "' is declared twice");
  };
  for (const auto& [name, path] : params["outputs"].items()) {
    CAIRN_RETURN_IF_ERROR(WithContext(declare(name), "outputs"));
    if (!path.is_string()) return Invalid("outputs: the path of '", name, "' must be plain text");
    CAIRN_RETURN_IF_ERROR(WithContext(CheckInnerPath(path.get<std::string>()), "outputs"));
  }
  for (const char* list : {"values", "parts"}) {
    for (const Json& name : params[list]) {
      if (!name.is_string()) return Invalid(list, ": an output's name must be plain text");
      CAIRN_RETURN_IF_ERROR(WithContext(declare(name), list));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckCommand(const Json& params) {
  for (const auto& [name, value] : params["env"].items()) {
    if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
      return Invalid("env: '", name, "' cannot name an environment variable");
    }
    if (name == "CUDA_VISIBLE_DEVICES") return Invalid("env: cairn sets ", name, "; use needs.gpu");
    for (const char* own :
         {"CAIRN_JOB", "CAIRN_EVENTS", "CAIRN_ATTEMPT", "CAIRN_RESUME", "CAIRN_CODE"}) {
      if (name == own) return Invalid("env: cairn sets ", name, "; choose another name");
    }
  }
  return CheckOutputDeclarations(params);
}

std::vector<Output> DeclaredOutputs(const Json& params) {
  std::vector<Output> outputs;
  for (const auto& [name, path] : params["outputs"].items()) {
    outputs.push_back(FileOutput(name, path, ""));
  }
  for (const Json& name : params["values"]) outputs.push_back(ValueOutput(name, ""));
  for (const Json& name : params["parts"]) outputs.push_back(PartsOutput(name, ""));
  return outputs;
}

std::vector<Param> WithOutputDeclarations(std::vector<Param> params) {
  params.insert(
      params.end(),
      {
          Map("outputs", "The files and folders it makes, by output name", String("", ""))
              .Default(Json::object()),
          List("values", "Names of the outputs it reports with `value` events", String("", ""))
              .Default(Json::array()),
          List("parts", "Names of the outputs it publishes piece by piece, as NAME.KEY",
               String("", ""))
              .Default(Json::array()),
      });
  return params;
}

Kind CommandKind() {
  return {
      .name = "command",
      .help = "Run any program",
      .revision = 2,
      .params = WithOutputDeclarations({
          Command("run",
                  "A string is a shell script, each step of which must succeed; a list is an argv"),
          Map("env", "Environment variables; a list arrives with one item on each line",
              Command("", ""))
              .Default(Json::object()),
      }),
      .uses_gpus = true,
      .uses_ranks = true,
      .runs_users_code = true,
      .environment_use = EnvironmentUse::kAlways,
      .check = CheckCommand,
      .more_outputs = DeclaredOutputs,
  };
}

Kind FunctionKind() {
  return {
      .name = "function",
      .help = "Call a Python function",
      .program = "cairn-task",
      .revision = 2,
      .params = WithOutputDeclarations({
          String("function", "MODULE.NAME, with the module in `code`; or its name in `source`"),
          Map("arguments",
              "By name: a Python literal, or else a string; a quoted number in YAML is text",
              String("", ""))
              .Default(Json::object()),
          Map("files", "The arguments that are files or folders, which arrive as pathlib.Path",
              Path("", ""))
              .Default(Json::object()),
          Map("results", "The arguments that are other jobs' values: JSON, or else a string",
              String("", ""))
              .Default(Json::object()),
          List("source", "The statements that define it, as `@cairn.function` collects them",
               String("", ""))
              .Optional(),
          List("versioned_source", "The same, for a job whose `version` counts in its place",
               String("", ""))
              .Optional()
              .Unhashed(),
          List("origins", "Where each statement was written, as FILE:LINE", String("", ""))
              .Optional()
              .Unhashed(),
      }),
      .uses_gpus = true,
      .uses_ranks = true,
      .runs_users_code = true,
      .environment_use = EnvironmentUse::kAlways,
      .check = CheckOutputDeclarations,
      .more_outputs = DeclaredOutputs,
  };
}

absl::Status CheckSelect(const Json& params) {
  for (const char* list : {"labels", "files"}) {
    if (!params[list].is_null() && params[list].size() != params["metric"].size()) {
      return Invalid(list, ": has ", params[list].size(), " entries but metric has ",
                     params["metric"].size(), "; give one for each candidate");
    }
  }
  return absl::OkStatus();
}

std::vector<Output> SelectOutputs(const Json& params) {
  if (params["files"].is_null()) return {};
  return {FileOutput("file", "file", "The winner's entry in `files`")};
}

Kind SelectKind() {
  return {
      .name = "select",
      .help = "Choose the candidate with the lowest or highest metric",
      .program = "cairn-task",
      .params =
          {
              List("metric", "Each candidate's number, or a file that holds it", String("", ""))
                  .AtLeast(1),
              Choice("mode", "Which end wins; the first of equals does", {"min", "max"})
                  .Default("min"),
              List("labels", "Each candidate's labels; `over` fills this in",
                   Map("", "", String("", "")))
                  .Optional(),
              List("files", "A file or folder for each candidate; the winner's is output `file`",
                   Path("", ""))
                  .Optional(),
          },
      .outputs =
          {
              ValueOutput("label", "The winner's labels; refer to one as $JOB.label.AXIS"),
              ValueOutput("value", "The winner's metric"),
              ValueOutput("index", "The winner's place among the candidates, from 0"),
          },
      .check = CheckSelect,
      .more_outputs = SelectOutputs,
  };
}

}  // namespace

std::vector<Kind> GeneralKinds() { return {CommandKind(), FunctionKind(), SelectKind()}; }

}  // namespace cairn::spec
