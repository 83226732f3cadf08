// Finds an output by its address, checks that it is intact, and says why if it is not there.
#include "base/status.h"
#include "base/text.h"
#include "proto/spec/kinds/kinds.h"
#include "server/service/calls/calls.h"
#include "server/service/calls/find_edits.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/older_results.h"
#include "server/service/ledger/summaries.h"
#include "storage/files/content.h"

namespace cairn::server {
namespace {

using Form = spec::Output::Form;

const char* Remedy(bool is_part) {
  return is_part
             ? "`cairn rerun` on its job makes it again, and so does submitting a job that needs it"
             : "`cairn run` on its experiment makes it again";
}

absl::Status NotMade(const Ledger& ledger, const Named& named, const std::string& address) {
  const v1::JobSummary summary = Summarizer(ledger)(named);
  const core::State state = StateOf(ledger, named);
  return absl::FailedPreconditionError(
      absl::StrCat(address, " is not there: ",
                   state == core::State::kDone ? "its job ended without making it"
                                               : "its job is " + StateText(state),
                   summary.detail().empty() ? "" : ": ", summary.detail()));
}

absl::Status NoSuchOutput(const Ledger& ledger, const Named& named, const OutputAddress& address,
                          const std::vector<spec::Output>& declared) {
  std::vector<std::string> names;
  names.reserve(declared.size());
  for (const spec::Output& output : declared) names.push_back(output.name);
  for (const db::Output& output : ledger.db.Outputs(named.job)) {
    const std::string name(spec::NameWithoutLength(output.name));
    if (IsAtLength(output, named.length) && std::ranges::count(names, name) == 0)
      names.push_back(name);
  }
  if (address.output.empty()) {
    return Invalid("name an output, as in ", address.job, ".OUTPUT; ", Suggest("", names));
  }
  return absl::NotFoundError(absl::StrCat(address.job, " has no output '", address.output, "'; ",
                                          Suggest(address.output, names)));
}

absl::StatusOr<v1::Output> Find(const Ledger& ledger, const std::string& text,
                                bool allow_unfinished) {
  const OutputAddress address = SplitOutputAddress(text);
  CAIRN_ASSIGN_OR_RETURN(const Named named, FindJob(ledger, address.job));
  CAIRN_ASSIGN_OR_RETURN(const spec::Recipe recipe, ledger.RecipeOf(named.job));
  const std::vector<spec::Output> declared = spec::OutputsOf(*recipe.kind, recipe.params);
  const auto declaration = std::ranges::find(declared, address.output, &spec::Output::name);
  // A command may report values that it did not declare.
  const Form form = declaration == declared.end() ? Form::kValue : declaration->form;
  if (form == Form::kParts && address.key.empty()) {
    return Invalid(text, " comes in parts; name one, as in ", text, ".1");
  }
  if (form == Form::kFile && !address.key.empty()) {
    return Invalid(address.job, ".", address.output, " is a file, and has no entry '", address.key,
                   "'");
  }
  const std::optional<db::Output> stored = ledger.db.FindOutput(
      named.job, form == Form::kParts ? absl::StrCat(address.output, ".", address.key)
                                      : spec::NameAtLength(address.output, named.length));
  if (!stored && declaration == declared.end())
    return NoSuchOutput(ledger, named, address, declared);
  v1::Output output = stored ? ForClient(ledger, *stored) : v1::Output();
  if (!stored || output.removed()) {
    const auto attempt = ledger.scheduler.attempts().find(named.job);
    if (allow_unfinished && form == Form::kFile && attempt != ledger.scheduler.attempts().end()) {
      const AttemptPaths paths(ledger.graph().job(named.job).id.ToHex(),
                               attempt->second.record.number);
      output = {};
      output.set_name(address.output);
      output.set_path((ledger.store.PathOf(paths.work() / declaration->path)).native());
      return output;
    }
    if (!stored && form != Form::kParts &&
        PredatesOutput(ledger, named.job, spec::NameAtLength(address.output, named.length))) {
      return absl::FailedPreconditionError(absl::StrCat(
          text, " is not there: ", ExplainOlderResult("its job", AddressOf(ledger, named.job))));
    }
    if (!stored) return NotMade(ledger, named, text);
    return absl::FailedPreconditionError(
        absl::StrCat(text, " has been removed; ", Remedy(form == Form::kParts)));
  }
  if (form == Form::kValue && !address.key.empty()) {
    CAIRN_ASSIGN_OR_RETURN(
        const spec::Json entry,
        spec::EntryOf(spec::Json::parse(output.json(), nullptr, false), address.key));
    output.set_json(entry.dump());
  }
  return output;
}

std::string WhyStale(Engine& engine, const std::string& job) {
  const Edits edits = FindEdits(engine, std::vector{job});
  std::string reason;
  const auto look = [&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Named named, FindJob(ledger, job));
    const Summarizer summarize(ledger, edits);
    if (summarize.IsStale(named.job)) reason = summarize.WhyStale(named.job).front();
    return absl::OkStatus();
  };
  engine.Read(look).IgnoreError();  // The job was found a moment ago.
  return reason;
}

absl::StatusOr<v1::Output> FindIntact(Engine& engine, const std::string& address,
                                      bool allow_unfinished) {
  v1::Output output;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(output, Find(ledger, address, allow_unfinished));
    return absl::OkStatus();
  }));
  if (output.path().empty() || output.digest().empty()) return output;
  const absl::Status intact = CheckOutput(output.path(), output.digest(), output.stamp());
  if (!absl::IsNotFound(intact) && !absl::IsDataLoss(intact)) {
    CAIRN_RETURN_IF_ERROR(intact);
    return output;
  }
  return absl::FailedPreconditionError(
      absl::StrCat(address, " has been ", absl::IsNotFound(intact) ? "deleted" : "altered", " at ",
                   output.path(), "; ", Remedy(IsPart(output.name()))));
}

}  // namespace

absl::Status GetOutput(Engine& engine, const v1::GetOutputRequest& request,
                       v1::GetOutputResponse& response) {
  CAIRN_ASSIGN_OR_RETURN(*response.mutable_output(),
                         FindIntact(engine, request.address(), request.allow_unfinished()));
  const std::string stale = WhyStale(engine, SplitOutputAddress(request.address()).job);
  if (!stale.empty()) response.mutable_output()->set_stale(stale);
  return absl::OkStatus();
}

absl::Status ReadOutput(Engine& engine, const v1::ReadOutputRequest& request,
                        Replies<v1::ReadOutputResponse> replies) {
  CAIRN_ASSIGN_OR_RETURN(const v1::Output output, FindIntact(engine, request.address(), false));
  if (output.path().empty()) return Invalid(request.address(), " is a value, not a file");
  if (output.is_folder())
    return Invalid(request.address(), " is a folder; `cairn path` says where");
  v1::ReadOutputResponse reply;
  for (int64_t offset = 0;; offset += std::ssize(reply.data())) {
    CAIRN_ASSIGN_OR_RETURN(*reply.mutable_data(), ReadRange(output.path(), offset, 1 << 20));
    if (reply.data().empty() || !replies.send(reply)) return absl::OkStatus();
  }
}

}  // namespace cairn::server
