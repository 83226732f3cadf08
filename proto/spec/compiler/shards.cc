#include "proto/spec/compiler/shards.h"

#include <algorithm>

#include "base/status.h"
#include "proto/spec/compiler/job_specs.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/params.h"

namespace cairn::spec {
namespace {

constexpr std::string_view kShards = "shards";

absl::StatusOr<Json> CountShards(const Kind& kind, const v1::Value& given) {
  const Param& param = *std::ranges::find(kind.params, kShards, &Param::name);
  if (given.has_integer()) return ToScalar(param, given.integer(), /*may_parse=*/false);
  if (given.has_number()) return ToScalar(param, given.number(), /*may_parse=*/false);
  if (given.has_text()) return ToScalar(param, given.text(), /*may_parse=*/false);
  if (given.has_plain()) return ToScalar(param, given.plain(), /*may_parse=*/true);
  return Invalid("write a whole number, since it decides how many jobs there are");
}

v1::JobSpec ShardOf(const v1::JobSpec& whole, int64_t index, int64_t count) {
  v1::JobSpec shard = whole;
  shard.set_name(absl::StrCat(whole.name(), "_shard_", index + 1));
  auto& fields = *shard.mutable_params()->mutable_fields();
  fields.erase(std::ranges::find(fields, kShards, &v1::Field::name));
  v1::ValueMap& place = *AddField(*shard.mutable_params(), "shard").mutable_map();
  AddField(place, "index").set_integer(index);
  AddField(place, "count").set_integer(count);
  return shard;
}

}  // namespace

bool HasShards(const v1::JobSpec& spec) {
  if (FindValue(spec.params(), kShards) == nullptr) return false;
  const absl::StatusOr<const Kind*> kind = FindKind(spec.kind());
  return kind.ok() && !(*kind)->sharding.merging_kind.empty();
}

absl::StatusOr<std::vector<v1::JobSpec>> ExpandShards(const v1::JobSpec& spec) {
  CAIRN_ASSIGN_OR_RETURN(const Kind* kind, FindKind(spec.kind()));
  const absl::StatusOr<Json> counted = CountShards(*kind, *FindValue(spec.params(), kShards));
  CAIRN_RETURN_IF_ERROR(WithContext(counted.status(), kShards));
  const auto count = counted->get<int64_t>();
  if (count == 1) return std::vector{spec};
  if (FindValue(spec.params(), "shard") != nullptr)
    return Invalid("shard: `shards` sets it for each job that it adds; leave it out");

  v1::JobSpec merge = spec;
  merge.set_kind(kind->sharding.merging_kind);
  merge.clear_params();
  merge.clear_code();
  merge.clear_version();
  merge.clear_needs();
  merge.clear_environment();
  *merge.mutable_needs()->mutable_labels() = spec.needs().labels();
  merge.mutable_needs()->set_memory_bytes(spec.needs().memory_bytes());
  v1::ValueList& found = *AddField(*merge.mutable_params(), "found").mutable_list();
  std::vector<v1::JobSpec> jobs;
  for (int64_t index = 0; index < count; ++index) {
    jobs.push_back(ShardOf(spec, index, count));
    v1::OutputReference& output = *found.add_items()->mutable_output();
    output.set_job(FullNameOf(jobs.back()));
    output.set_output(kind->sharding.output);
  }
  jobs.push_back(std::move(merge));
  return jobs;
}

}  // namespace cairn::spec
