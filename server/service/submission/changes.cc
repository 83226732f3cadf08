#include "server/service/submission/changes.h"

#include <utility>
#include <vector>

#include "absl/strings/str_join.h"

namespace cairn::server {
namespace {

using Subject = spec::FieldDifference::Subject;

std::vector<spec::FieldDifference> CompareStored(std::string_view before, std::string_view now,
                                                 spec::JobNamer namer) {
  const absl::StatusOr<spec::Recipe> first = spec::Recipe::Parse(before);
  const absl::StatusOr<spec::Recipe> second = spec::Recipe::Parse(now);
  return first.ok() && second.ok() ? Compare(*first, *second, namer)
                                   : std::vector<spec::FieldDifference>();
}

std::string JsonOrUnset(const spec::FieldValue& value) {
  return value.json.empty() ? "unset" : value.json;
}

std::string DescribeDifference(const spec::FieldDifference& difference) {
  const spec::FieldValue& first = difference.first;
  const spec::FieldValue& second = difference.second;
  if (first.is_input_content && second.is_input_content) {
    return absl::StrCat(difference.field, ": the input's content changed");
  }
  if (difference.parameter.starts_with("source[")) return "the function's source changed";
  if (first.output && second.output && first.output->job_id != second.output->job_id) {
    return absl::StrCat(difference.field, ": ", second.output->reference, " is another job now");
  }
  return absl::StrCat(difference.field, ": ", JsonOrUnset(first), " -> ", JsonOrUnset(second));
}

// Two names of one job may well differ in where their files are, and in how far they run.
bool IsHarmlessClash(const spec::FieldDifference& difference, const spec::Kind& kind) {
  const std::string& parameter = difference.parameter;
  return difference.subject == Subject::kPath ||
         (difference.subject == Subject::kParameter &&
          (parameter.starts_with("origins") || parameter == "model.folder" ||
           parameter == kind.length_param));
}

}  // namespace

std::string DescribeChange(std::string_view before, std::string_view now, spec::JobNamer namer) {
  constexpr size_t kMostFields = 3;
  std::vector<std::string> changes;
  for (const spec::FieldDifference& difference : CompareStored(before, now, namer)) {
    if (!difference.hashed) continue;
    std::string change = DescribeDifference(difference);
    if (difference.subject == Subject::kKind) return change;  // Everything else differs then too.
    // The statements of a function's source are next to each other, and have one description.
    if (changes.empty() || changes.back() != change) changes.push_back(std::move(change));
  }
  if (changes.size() > kMostFields) {
    changes[kMostFields] = absl::StrCat("and ", changes.size() - kMostFields, " more");
    changes.resize(kMostFields + 1);
  }
  return absl::StrJoin(changes, "; ");
}

void NoteUnhashedChanges(const spec::CompiledJob& job, std::string_view earlier_recipe,
                         bool is_done, bool is_shared, Notes& notes) {
  bool told_of_code = false;
  for (const spec::FieldDifference& difference :
       CompareStored(earlier_recipe, job.recipe, [](const std::string& id) { return id; })) {
    if (difference.subject == Subject::kCode ||
        difference.parameter.starts_with("versioned_source")) {
      if (std::exchange(told_of_code, true)) continue;
      notes.Add("the code of ", job.name, " has changed but its version has not: ",
                is_done ? "its result stays" : "its next attempt uses the new code",
                "; raise `version` for a new job");
    } else if (difference.subject == Subject::kEnvironmentContent) {
      notes.Add("the environment of ", job.name, " has changed but its id has not: ",
                is_done ? "its result stays" : "its next attempt runs in it as it is now");
    } else if (is_shared && !IsHarmlessClash(difference, *job.kind)) {
      notes.Add(job.name, " is shared with a name that has ", difference.field, " = ",
                difference.first.json, "; the latest submission's ", difference.second.json,
                " holds");
    }
  }
}

}  // namespace cairn::server
