// The verb kinds prints the declarations of the job kinds. It needs no workspace.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/console/json.h"
#include "client/cli/console/terminal.h"
#include "client/cli/verbs/verbs.h"
#include "proto/spec/kinds/describe.h"

namespace cairn::cli {
namespace {

bool IsContainer(const v1::ParamDescription& param) {
  return param.type() == "list" || param.type() == "map";
}

std::string TypeOf(const v1::ParamDescription& param) {
  if (IsContainer(param)) return absl::StrCat(param.type(), " of ", TypeOf(param.children(0)));
  return param.choices().empty() ? param.type() : absl::StrJoin(param.choices(), " | ");
}

std::string TermsOf(const v1::ParamDescription& param) {
  std::vector<std::string> terms = {TypeOf(param)};
  if (param.has_minimum()) terms.push_back("at least " + ShortestText(param.minimum()));
  if (param.has_maximum()) terms.push_back("at most " + ShortestText(param.maximum()));
  const std::string& fallback = param.default_json();
  const bool optional = fallback == "null" || fallback == "{}" || fallback == "[]";
  terms.push_back(fallback.empty() ? "required" : optional ? "optional" : "default " + fallback);
  if (!param.hashed()) terms.emplace_back("not in the id");
  return absl::StrJoin(terms, ", ");
}

void PrintParam(const v1::ParamDescription& param, const std::string& indent, bool is_variant) {
  PrintLine(indent, Paint(is_variant ? "type: " + param.name() : param.name(), Style::kBold),
            is_variant ? "" : "  " + Paint("(" + TermsOf(param) + ")", Style::kDim));
  if (!param.help().empty()) PrintLine(indent, "    ", param.help());
  const v1::ParamDescription* inner = &param;
  while (IsContainer(*inner)) inner = &inner->children(0);
  for (const v1::ParamDescription& child : inner->children()) {
    PrintParam(child, indent + "    ", inner->type() == "variant");
  }
}

void PrintKind(const v1::KindDescription& kind) {
  PrintLine(Paint(kind.name(), Style::kBold), ": ", kind.help(), "\n\nParameters, under `with`:");
  for (const v1::ParamDescription& param : kind.params()) PrintParam(param, "  ", false);
  Table outputs;
  for (const v1::OutputDescription& output : kind.outputs()) {
    outputs.Add(
        {Paint(output.name(), Style::kBold), Paint(output.form(), Style::kDim), output.help()});
  }
  if (!outputs.empty()) PrintLine("\nOutputs:");
  outputs.Print("  ");
}

}  // namespace

absl::Status Kinds(const Arguments& arguments) {
  const v1::ListKindsResponse all = spec::DescribeKinds();
  std::vector<std::string> names;
  Table table;
  for (const v1::KindDescription& kind : all.kinds()) {
    if (kind.name() == arguments.subject) {
      arguments.json ? PrintLine(ToJson(kind)) : PrintKind(kind);
      return absl::OkStatus();
    }
    names.push_back(kind.name());
    table.Add({Paint(kind.name(), Style::kBold), kind.help()});
  }
  if (!arguments.subject.empty()) {
    return Invalid("unknown kind '", arguments.subject, "'; ", Suggest(arguments.subject, names));
  }
  if (arguments.json) {
    PrintLine(ToJson(all));
  } else {
    table.Print();
    PrintLine("\n`cairn kinds KIND` gives a kind's parameters and outputs.");
  }
  return absl::OkStatus();
}

}  // namespace cairn::cli
