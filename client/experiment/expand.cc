#include "client/experiment/expand.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "base/units.h"
#include "client/experiment/limits.h"
#include "client/experiment/reference.h"
#include "proto/spec/names.h"

namespace cairn::experiment {
namespace {

const std::vector<std::string> kNeedsKeys = {"cpu",  "mem",      "gpu",     "gpu_mem", "nodes",
                                             "time", "min_time", "silence", "labels",  "stage"};
constexpr int kDepthOfParameters = 4;  // The file, `jobs`, the job and `with`.
constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();

// The surroundings of a node, which decide what the references in it mean.
struct Scope {
  // Inside an item of a list that `over` made: that list's gathering, and the item's row in its
  // table.
  const Gathering* gathering = nullptr;
  size_t row = 0;
  bool in_axis = false;  // Inside an axis's value, which cannot refer to other axes.
  int depth = kDepthOfParameters;
};

class Expander {
 public:
  Expander(const Outline& outline, const Job& job, size_t row)
      : outline_(outline), document_(outline.document), job_(job), row_(row) {}

  absl::StatusOr<uint64_t> Expand(v1::JobSpec& spec) {
    spec.set_name(job_.name);
    spec.mutable_source()->set_file(document_.name());
    spec.mutable_source()->set_line(job_.line);
    bytes_ = 4 * kBytesPerValue + job_.name.size() + document_.name().size();
    for (const std::string_view axis : job_.points->axes) {
      v1::Label& label = *spec.add_labels();
      label.set_axis(axis);
      label.set_value(job_.points->At(row_, axis)->label);
      bytes_ += axis.size() + label.value().size();
    }
    for (const Entry& entry : job_.node->entries) {
      if (entry.key == "for" || entry.key == "over") continue;
      CAIRN_ASSIGN_OR_RETURN(const Node* node, Constant(entry));
      if (node->is_null()) continue;
      if (entry.key == "with") {
        CAIRN_RETURN_IF_ERROR(ReadParameters(*node, node != entry.value, *spec.mutable_params()));
      } else {
        CAIRN_RETURN_IF_ERROR(ReadSetting(entry.key, *node, spec));
      }
    }
    CAIRN_RETURN_IF_ERROR(LocatePythonModel(spec));
    if (spec.kind() == "function" && spec.has_params())
      KeepQuotedArgumentsText(*spec.mutable_params());
    return bytes_;
  }

 private:
  // Parameters

  absl::Status ReadParameters(const Node& with, bool in_axis, v1::ValueMap& params) {
    if (!with.is_map()) {
      return document_.Error(with.line, "`with` is a map of parameters, not ", with.Describe());
    }
    CAIRN_RETURN_IF_ERROR(BuildMap(with, {.in_axis = in_axis}, params));
    if (job_.is_select && !job_.over.empty() &&
        std::ranges::count(with.entries, "labels", &Entry::key) == 0) {
      AddCandidateLabels(*params.add_fields());
    }
    return absl::OkStatus();
  }

  // A function reads each argument as a Python literal, so "3.10" needs quotes that Python sees.
  static void KeepQuotedArgumentsText(v1::ValueMap& params) {
    for (v1::Field& arguments : *params.mutable_fields()) {
      if (arguments.name() != "arguments" || !arguments.value().has_map()) continue;
      for (v1::Field& field : *arguments.mutable_value()->mutable_map()->mutable_fields()) {
        if (!field.value().has_text() || !IsPythonScalar(field.value().text())) continue;
        field.mutable_value()->set_text("'" + field.value().text() + "'");
      }
    }
  }

  // Whether Python or JSON would read the text as a number, a truth value or nothing.
  static bool IsPythonScalar(std::string_view text) {
    text = absl::StripAsciiWhitespace(text);
    for (const char* word :
         {"True", "False", "None", "true", "false", "null", "NaN", "Infinity", "-Infinity"}) {
      if (text == word) return true;
    }
    if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
    if (text.find_first_of("0123456789.") != 0) return false;
    const std::string digits = absl::StrReplaceAll(absl::AsciiStrToLower(text), {{"_", ""}});
    if (digits.starts_with("0x") || digits.starts_with("0o") || digits.starts_with("0b")) {
      return digits.size() > 2 && std::ranges::all_of(digits.substr(2), absl::ascii_isxdigit);
    }
    // Neither Python nor JSON reads 007 as a number.
    if (digits.starts_with('0') && std::ranges::all_of(digits, absl::ascii_isdigit)) {
      return digits.find_first_not_of('0') == std::string::npos;
    }
    return ParseFloat(absl::StripSuffix(digits, "j")).has_value();
  }

  // The FILE of `model: {python: FILE:FUNCTION}` is a path like any other in an experiment file,
  // unless it only names a part of the job's code. So is that of a transform, a step or an
  // optimiser.
  absl::Status LocatePythonModel(v1::JobSpec& spec) const {
    static const auto& field_by_record = *new std::map<std::string_view, std::string_view>{
        {"model", "python"}, {"transform", "python"}, {"loss", "step"}, {"optimizer", "factory"}};
    if (!spec.has_params()) return absl::OkStatus();
    for (v1::Field& model : *spec.mutable_params()->mutable_fields()) {
      const auto function = field_by_record.find(model.name());
      if (function == field_by_record.end() || !model.value().has_map()) continue;
      for (v1::Field& field : *model.mutable_value()->mutable_map()->mutable_fields()) {
        v1::Value& value = *field.mutable_value();
        const std::string text = value.has_text() ? value.text() : value.plain();
        const size_t end = text.rfind(".py:");
        if (field.name() != function->second || end == std::string::npos) continue;
        const Node file = {.line = value.line(), .text = text.substr(0, end + 3)};
        CAIRN_ASSIGN_OR_RETURN(const std::string path, outline_.PathOf(file));
        if (std::error_code ignored;
            spec.code().empty() || std::filesystem::exists(path, ignored)) {
          value.set_text(path + text.substr(end + 3));
        }
      }
    }
    return absl::OkStatus();
  }

  void AddCandidateLabels(v1::Field& field) {
    const Gathering& gathering = job_.gatherings.front();
    field.set_name("labels");
    for (const size_t row : RowsOf(gathering)) {
      v1::ValueMap& labels = *field.mutable_value()->mutable_list()->add_items()->mutable_map();
      for (const std::string_view axis : job_.over) {
        v1::Field& label = *labels.add_fields();
        label.set_name(axis);
        label.mutable_value()->set_text(gathering.table.At(row, axis)->label);
        bytes_ += kBytesPerValue + label.value().text().size();
      }
    }
  }

  absl::Status BuildMap(const Node& node, Scope scope, v1::ValueMap& map) {
    for (const Entry& entry : node.entries) {
      v1::Field& field = *map.add_fields();
      field.set_name(entry.key);
      field.set_line(entry.line);
      bytes_ += entry.key.size();
      CAIRN_RETURN_IF_ERROR(Build(*entry.value, scope, *field.mutable_value()));
    }
    return absl::OkStatus();
  }

  // A reference that gives a list adds its items, as in `[cat, $part.text]`.
  absl::Status AddItem(const Node& node, Scope scope, v1::ValueList& list) {
    v1::Value& item = *list.add_items();
    CAIRN_RETURN_IF_ERROR(Build(node, scope, item));
    if (node.is_list() || !item.has_list()) return absl::OkStatus();
    v1::ValueList spliced = std::move(*item.mutable_list());
    list.mutable_items()->RemoveLast();
    list.mutable_items()->MergeFrom(spliced.items());
    return absl::OkStatus();
  }

  absl::Status Build(const Node& node, Scope scope, v1::Value& value) {
    value.set_line(node.line);
    bytes_ += kBytesPerValue + node.text.size();
    if (bytes_ > kMaxJobBytes) {
      return document_.Error(job_.line, "written out, job '", job_.name, "' is past the limit of ",
                             FormatBytes(kMaxJobBytes));
    }
    if (const std::optional<Reference> reference = AsReference(node)) {
      return Resolve(node, *reference, scope, value);
    }
    if (node.type == Node::Type::kPlain) value.set_plain(Unescaped(node));
    if (node.type == Node::Type::kQuoted) value.set_text(Unescaped(node));
    if (node.is_null() || node.is_scalar()) return absl::OkStatus();
    if (++scope.depth > kMaxDepth) {
      return document_.Error(node.line, "lists and maps are nested past the limit of ", kMaxDepth);
    }
    if (node.is_map()) return BuildMap(node, scope, *value.mutable_map());
    v1::ValueList& list = *value.mutable_list();
    for (const Entry& entry : node.entries)
      CAIRN_RETURN_IF_ERROR(AddItem(*entry.value, scope, list));
    return absl::OkStatus();
  }

  // References

  const AxisValue* ValueOn(std::string_view axis, Scope scope) const {
    const AxisValue* value = job_.points->At(row_, axis);
    if (value != nullptr || scope.gathering == nullptr) return value;
    return scope.gathering->table.At(scope.row, axis);
  }

  const Gathering* GatheringOf(std::string_view axis) const {
    const auto found = std::ranges::find_if(
        job_.gatherings, [&](const Gathering& gathering) { return gathering.table.Has(axis); });
    return found == job_.gatherings.end() ? nullptr : &*found;
  }

  const std::vector<size_t>& RowsOf(const Gathering& gathering) const {
    return gathering.groups.at(job_.points->Key(row_, gathering.kept));
  }

  // Resolves the reference `node` once for each value of a collapsed axis.
  absl::Status Gather(const Node& node, std::string_view axis, Scope scope, v1::Value& value) {
    const Gathering* gathering = GatheringOf(axis);
    if (gathering == nullptr || scope.gathering != nullptr) {
      return document_.Error(node.line, node.text, " is swept over '", axis, "', which job '",
                             job_.name, "' has no value for; refer to it from that job's `with`");
    }
    scope.gathering = gathering;
    ++scope.depth;
    v1::ValueList& list = *value.mutable_list();
    for (const size_t row : RowsOf(*gathering)) {
      scope.row = row;
      CAIRN_RETURN_IF_ERROR(Build(node, scope, *list.add_items()));
    }
    return absl::OkStatus();
  }

  absl::Status Resolve(const Node& node, const Reference& reference, Scope scope,
                       v1::Value& value) {
    if (const Job* target = reference.field.empty() ? nullptr : outline_.FindJob(reference.name)) {
      return ResolveOutput(node, reference, *target, scope, value);
    }
    const bool bare = reference.field.empty() && reference.labelled.empty();
    const bool is_input = bare && outline_.input_names.contains(reference.name);
    const bool is_axis =
        !scope.in_axis && reference.labelled.empty() &&
        (job_.points->Has(reference.name) || GatheringOf(reference.name) != nullptr);
    if (is_input && is_axis) {
      return document_.Error(node.line, node.text, " is both an input and an axis; rename one");
    }
    if (is_input) {
      value.set_input(reference.name);
      return absl::OkStatus();
    }
    if (!is_axis) return Unknown(node, reference);
    const AxisValue* point = ValueOn(reference.name, scope);
    if (point == nullptr) return Gather(node, reference.name, scope, value);
    CAIRN_ASSIGN_OR_RETURN(const Node* chosen, PartOf(*point, node, reference));
    scope.in_axis = true;
    return Build(*chosen, scope, value);
  }

  absl::Status ResolveOutput(const Node& node, const Reference& reference, const Job& target,
                             Scope scope, v1::Value& value) {
    spec::FullName pinned;
    if (!reference.labelled.empty()) pinned = *spec::FullName::Parse(reference.labelled);
    spec::FullName full = {.name = std::string(target.name)};
    full.labels.reserve(target.points->axes.size());
    for (const std::string_view axis : target.points->axes) {
      const auto pin = std::ranges::find_if(pinned.labels,
                                            [&](const auto& label) { return label.first == axis; });
      const AxisValue* point = ValueOn(axis, scope);
      if (pin == pinned.labels.end() && point == nullptr) return Gather(node, axis, scope, value);
      full.labels.emplace_back(axis, pin != pinned.labels.end() ? pin->second : point->label);
    }
    v1::OutputReference& output = *value.mutable_output();
    output.set_job(full.ToString());
    output.set_output(reference.field);
    if (!reference.key.empty()) output.set_key(reference.key);
    bytes_ += output.job().size();
    return absl::OkStatus();
  }

  // An axis's value, or for $AXIS.KEY an entry of it.
  absl::StatusOr<const Node*> PartOf(const AxisValue& point, const Node& node,
                                     const Reference& reference) const {
    const Node* part = point.node;
    if (reference.field.empty()) return part;
    const std::string_view keys = std::string_view(node.text).substr(reference.name.size() + 2);
    for (const std::string_view key : absl::StrSplit(keys, '.')) {
      const auto found = std::ranges::find(part->entries, key, &Entry::key);
      if (found == part->entries.end()) {
        std::vector<std::string> names;
        names.reserve(part->entries.size());
        for (const Entry& entry : part->entries) names.push_back(entry.key);
        return document_.Error(node.line, node.text, ": ", reference.name, "=", point.label,
                               " has no '", key, "'; ",
                               part->is_map() ? Suggest(key, names) : "it is not a map");
      }
      part = found->value;
    }
    return part;
  }

  absl::Status Unknown(const Node& node, const Reference& reference) const {
    const auto refuse = [&](const auto&... parts) {
      return document_.Error(node.line, "unknown reference ", node.text, ": ", parts...);
    };
    if (outline_.FindJob(reference.name) != nullptr) {
      return refuse("'", reference.name, "' is a job; name one of its outputs, as in ", node.text,
                    ".OUTPUT");
    }
    if (outline_.input_names.contains(reference.name)) {
      return refuse("'", reference.name, "' is an input, which has no parts; write $",
                    reference.name);
    }
    std::vector<std::string> names(job_.points->axes.begin(), job_.points->axes.end());
    names.insert(names.end(), job_.over.begin(), job_.over.end());
    if (reference.field.empty()) {
      for (const Input& input : outline_.inputs) names.emplace_back(input.name);
      return refuse("job '", job_.name, "' has no input or axis '", reference.name, "'; ",
                    Suggest(reference.name, names), " (for the text itself, write $", node.text,
                    ")");
    }
    for (const Job& job : outline_.jobs) {
      if (&job != &job_) names.emplace_back(job.name);
    }
    return refuse("there is no job '", reference.name, "'; ", Suggest(reference.name, names));
  }

  // Settings, which may follow an axis but not an input or a job

  absl::StatusOr<const Node*> Constant(const Entry& entry) const {
    const Node& node = *entry.value;
    const std::optional<Reference> reference = AsReference(node);
    if (!reference) return &node;
    const AxisValue* point = job_.points->At(row_, reference->name);
    if (point == nullptr) {
      const Axes& axes = job_.points->axes;
      return document_.Error(node.line, node.text, " is no axis of job '", job_.name,
                             "', and only parameters can refer to inputs and jobs; ",
                             Suggest(reference->name, {axes.begin(), axes.end()}));
    }
    return PartOf(*point, node, *reference);
  }

  absl::StatusOr<int64_t> Whole(std::string_view key, const Node& node, int64_t least,
                                int64_t most = kLargest) const {
    const std::optional<int64_t> number = ParseInteger(node.text);
    if (number && *number >= least && *number <= most) return *number;
    return document_.Error(node.line, "`", key, "` is a whole number",
                           number ? absl::StrCat(" from ", least, " to ", most) : "", ", not ",
                           node.Describe());
  }

  absl::StatusOr<std::string_view> Text(std::string_view key, const Node& node) const {
    if (node.is_scalar()) return Unescaped(node);
    return document_.Error(node.line, "`", key, "` is a single value, not ", node.Describe());
  }

  // The items of a list, or one value by itself.
  absl::StatusOr<std::vector<const Node*>> Scalars(std::string_view key, const Node& node) const {
    std::vector<const Node*> scalars;
    for (const Entry& entry : node.AsItems()) {
      CAIRN_ASSIGN_OR_RETURN(const Node* item, Constant(entry));
      if (!item->is_scalar()) {
        return document_.Error(item->line, "`", key, "` lists names, not ", item->Describe());
      }
      scalars.push_back(item);
    }
    return scalars;
  }

  template <typename Number>
  absl::StatusOr<Number> Quantity(std::string_view key, const Node& node,
                                  absl::StatusOr<Number> (*parse)(std::string_view)) const {
    CAIRN_ASSIGN_OR_RETURN(const std::string_view text, Text(key, node));
    absl::StatusOr<Number> number = text == "0" ? Number{0} : parse(text);
    return number.ok() ? number : document_.Error(node.line, key, ": ", number.status().message());
  }

  absl::Status ReadNeed(std::string_view key, const Node& node, v1::Needs& needs) const {
    if (key == "mem" || key == "gpu_mem") {
      CAIRN_ASSIGN_OR_RETURN(const int64_t bytes, Quantity(key, node, ParseBytes));
      key == "mem" ? needs.set_memory_bytes(bytes) : needs.set_gpu_memory_bytes(bytes);
    } else if (key == "time" || key == "silence") {
      CAIRN_ASSIGN_OR_RETURN(const double seconds, Quantity(key, node, ParseSeconds));
      key == "time" ? needs.set_time_seconds(seconds) : needs.set_silence_seconds(seconds);
    } else if (key == "min_time") {
      CAIRN_ASSIGN_OR_RETURN(const double seconds, Quantity(key, node, ParseSeconds));
      needs.set_min_time_seconds(seconds);
    } else if (key == "stage") {
      const std::optional<bool> flag = ParseBool(node.text);
      if (!flag)
        return document_.Error(node.line, "`stage` is true or false, not ", node.Describe());
      needs.set_stage(*flag);
    } else if (key == "labels") {
      CAIRN_ASSIGN_OR_RETURN(const std::vector<const Node*> labels, Scalars(key, node));
      for (const Node* label : labels) needs.add_labels(Unescaped(*label));
    } else if (key == "gpu") {
      const double cards = ParseFloat(node.text).value_or(-1);
      const bool is_part = cards >= 0.01 && cards < 1;
      if (!is_part && !(cards >= 0 && cards <= kLargest && cards == std::floor(cards))) {
        return document_.Error(node.line,
                               "`gpu` is a whole number, or a part of one card from 0.01 on, not ",
                               node.Describe());
      }
      needs.set_gpu(static_cast<uint32_t>(std::ceil(cards)));
      needs.set_gpu_share(is_part ? cards : 0);
    } else {
      CAIRN_ASSIGN_OR_RETURN(const int64_t count, Whole(key, node, 1));
      key == "cpu" ? needs.set_cpu(count) : needs.set_nodes(count);
    }
    return absl::OkStatus();
  }

  absl::Status ReadSetting(std::string_view key, const Node& node, v1::JobSpec& spec) {
    bytes_ += node.bytes;
    if (key == "needs") {
      CAIRN_RETURN_IF_ERROR(document_.CheckKeys(node, "`needs`", kNeedsKeys));
      for (const Entry& entry : node.entries) {
        CAIRN_ASSIGN_OR_RETURN(const Node* need, Constant(entry));
        if (!need->is_null())
          CAIRN_RETURN_IF_ERROR(ReadNeed(entry.key, *need, *spec.mutable_needs()));
      }
    } else if (key == "environment") {
      CAIRN_ASSIGN_OR_RETURN(*spec.mutable_environment(), outline_.EnvironmentOf(node));
    } else if (key == "code") {
      CAIRN_ASSIGN_OR_RETURN(const std::vector<const Node*> paths, Scalars(key, node));
      for (const Node* path : paths) {
        CAIRN_ASSIGN_OR_RETURN(*spec.add_code(), outline_.PathOf(*path));
      }
    } else if (key == "kind" || key == "salt") {
      CAIRN_ASSIGN_OR_RETURN(const std::string_view text, Text(key, node));
      key == "kind" ? spec.set_kind(text) : spec.set_salt(text);
    } else if (key == "version") {
      CAIRN_ASSIGN_OR_RETURN(const int64_t version,
                             Whole(key, node, 0, std::numeric_limits<int64_t>::max()));
      spec.set_version(version);
    } else {
      const int64_t least = key == "priority" ? -kLargest : key == "ranks" ? 1 : 0;
      CAIRN_ASSIGN_OR_RETURN(const int64_t number, Whole(key, node, least));
      if (key == "ranks") spec.set_ranks(number);
      if (key == "retries") spec.set_retries(number);
      if (key == "priority") spec.set_priority(static_cast<int32_t>(number));
    }
    return absl::OkStatus();
  }

  const Outline& outline_;
  const Document& document_;
  const Job& job_;
  size_t row_;
  uint64_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<uint64_t> ExpandJob(const Outline& outline, const Job& job, size_t row,
                                   v1::JobSpec& spec) {
  return Expander(outline, job, row).Expand(spec);
}

}  // namespace cairn::experiment
