#include "proto/spec/kinds/kinds.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "proto/spec/kinds/families.h"

namespace cairn::spec {

const std::vector<Kind>& AllKinds() {
  static const auto& kinds = *new std::vector<Kind>([] {
    std::vector<Kind> all;
    for (const auto family :
         {&GeneralKinds, &CorpusKinds, &TextKinds, &SpeechKinds, &ScoringKinds, &TrainKinds,
          &CheckpointKinds, &ExportKinds, &ReturnnKinds, &OpKinds}) {
      for (Kind& kind : family()) all.push_back(std::move(kind));
    }
    for (const Kind& kind : all) {
      // Without a program, a worker starts what the parameter `run` says.
      if (kind.program.empty() && std::ranges::count(kind.params, "run", &Param::name) == 0) {
        throw std::logic_error(
            "the declaration of the kind '" + kind.name +
            "' needs a .program: cairn-task, or cairn-torch if it uses LibTorch");
      }
    }
    return all;
  }());
  return kinds;
}

absl::StatusOr<const Kind*> FindKind(std::string_view name) {
  for (const Kind& kind : AllKinds()) {
    if (kind.name == name) return &kind;
  }
  std::vector<std::string> names;
  for (const Kind& kind : AllKinds()) names.push_back(kind.name);
  return Invalid("unknown kind '", name, "'; ", Suggest(name, names));
}

std::vector<Output> OutputsOf(const Kind& kind, const Json& params) {
  std::vector<Output> outputs = kind.outputs;
  if (kind.more_outputs != nullptr) {
    for (Output& output : kind.more_outputs(params)) outputs.push_back(std::move(output));
  }
  return outputs;
}

}  // namespace cairn::spec
