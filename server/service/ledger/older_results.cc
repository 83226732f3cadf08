#include "server/service/ledger/older_results.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/shell_word.h"
#include "base/text.h"
#include "proto/spec/kinds/kinds.h"

namespace cairn::server {
namespace {

// The output that a table's column asks of a job in `sweep`: [SWEEP.]OUTPUT[.KEY].
std::string_view OutputInColumn(std::string_view column, const std::string& sweep) {
  absl::ConsumePrefix(&column, sweep + ".");
  return column.substr(0, column.find('.'));
}

// Only the outputs that every job of a kind has can be new to a job with the same id.
bool KindHasValue(const std::string& kind, std::string_view name) {
  const absl::StatusOr<const spec::Kind*> found = spec::FindKind(kind);
  return found.ok() && std::ranges::any_of((*found)->outputs, [&](const spec::Output& output) {
           return output.name == name && output.form == spec::Output::Form::kValue;
         });
}

}  // namespace

// An attempt succeeds only with all its whole outputs, and losing one makes the job unfinished
// again. So a finished job can lack one only if its kind did not have that output yet.
bool PredatesOutput(const Ledger& ledger, core::JobIndex job, std::string_view output) {
  const size_t at = output.find('@');
  const int64_t length = at == output.npos ? 0 : ParseInteger(output.substr(at + 1)).value_or(0);
  return !db::IsPart(output) && ledger.graph().job(job).HasFinished(length) &&
         ledger.graph().FingerprintOf(job, output) == 0;
}

std::string ExplainOlderResult(std::string_view name, std::string_view target) {
  return absl::StrCat(name,
                      " was run by an earlier version of cairn, which lacked that output; "
                      "`cairn rerun --alone ",
                      ShellWord(target), "` makes it");
}

absl::Status CheckNoneIsOlder(const Ledger& ledger, const Selection& selection,
                              const v1::GetTableRequest& request) {
  const core::Graph& graph = ledger.graph();
  for (const std::string& column : request.values()) {
    std::set<std::string> sweeps;
    selection.ForEach(graph, [&](const Named& named) {
      const std::string name = named.name ? graph.name(*named.name).text : "";
      const std::string sweep = name.substr(0, name.find('['));
      const std::string_view output = OutputInColumn(column, sweep);
      if (!named.name ||
          !PredatesOutput(ledger, named.job, spec::NameAtLength(output, named.length)) ||
          !KindHasValue(graph.text(graph.job(named.job).kind), output)) {
        return;
      }
      const std::string& experiment = graph.experiments()[named.name->experiment].record.name;
      sweeps.insert(ShellWord(absl::StrCat(experiment, "/", sweep)));
    });
    if (sweeps.empty()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("some of these jobs were run by an earlier version of cairn, which lacked '",
                     column, "'; `cairn rerun --alone ", absl::StrJoin(sweeps, " "), "` makes it"));
  }
  return absl::OkStatus();
}

}  // namespace cairn::server
