#include "client/experiment/outline.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/display.h"
#include "base/text.h"
#include "base/units.h"
#include "client/experiment/limits.h"
#include "client/experiment/reference.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/names.h"

namespace cairn::experiment {
namespace {

namespace fs = std::filesystem;

const std::vector<std::string> kTopKeys = {"name", "inputs", "jobs", "environment"};
const std::vector<std::string> kInputKeys = {"path", "id", "manifest", "stage"};
const std::vector<std::string> kEnvironmentKeys = {"path", "id", "binds"};
const std::vector<std::string> kJobKeys = {"kind",  "for",   "over",    "with",
                                           "needs", "ranks", "retries", "priority",
                                           "salt",  "code",  "version", "environment"};

absl::Status CheckName(const Document& document, const Entry& entry, std::string_view what) {
  const absl::Status status = spec::CheckName(entry.key, what);
  return status.ok() ? status : document.Error(entry.line, status.message());
}

// Lists and maps are spelt without the commas and brackets that a job's name would have to escape.
// Each is spelt once, however many aliases it has.
class Labeller {
 public:
  std::string LabelOf(const Node& node) {
    if (node.is_null()) return "null";
    if (node.is_scalar()) return node.text.substr(AsReference(node) || node.text.starts_with("$$"));
    if (const auto known = labels_.find(&node); known != labels_.end()) return known->second;
    const auto spell = [&](std::string* label, const Entry& entry) {
      absl::StrAppend(label, entry.key, node.is_map() ? ":" : "", LabelOf(*entry.value));
    };
    return labels_[&node] = absl::StrCat("(", absl::StrJoin(node.entries, " ", spell), ")");
  }

 private:
  absl::flat_hash_map<const Node*, std::string> labels_;
};

class SweepReader {
 public:
  explicit SweepReader(Outline& outline) : outline_(outline), document_(outline.document) {}

  absl::StatusOr<Table> Read(const Node& sweep) {
    if (sweep.is_scalar() || sweep.entries.empty()) {
      return document_.Error(sweep.line, "`for` takes a map of lists, as in {n: [1, 2]}, ",
                             "or a list of maps, as in [{n: 1}, {n: 2}]");
    }
    return sweep.is_map() ? ReadGrid(sweep) : ReadTuples(sweep);
  }

 private:
  const AxisValue* Keep(std::string label, const Node* node) {
    return &outline_.axis_values.emplace_back(AxisValue{std::move(label), node});
  }

  absl::Status RefuseRepeats(const Table& table, const Node& rows) const {
    // Only rows whose keys have the same hash are compared, which spares keeping a million keys.
    absl::flat_hash_set<size_t> hashes(table.rows);
    for (size_t row = 0; row < table.rows; ++row) {
      const std::string key = table.Key(row, table.axes);
      const auto has_key = [&](size_t earlier) { return table.Key(earlier, table.axes) == key; };
      if (hashes.insert(absl::HashOf(key)).second ||
          std::ranges::none_of(std::views::iota(size_t{0}, row), has_key)) {
        continue;
      }
      const auto spell = [&](std::string* text, std::string_view axis) {
        absl::StrAppend(text, axis, "=", Shorten(table.At(row, axis)->label, 200));
      };
      return document_.Error(rows.entries[row].line, "`for` lists ",
                             absl::StrJoin(table.axes, ",", spell), " twice");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Table> ReadGrid(const Node& sweep) {
    for (const Entry& axis : sweep.entries) {
      CAIRN_RETURN_IF_ERROR(CheckName(document_, axis, "axis"));
      if (axis.value->entries.empty()) {
        return document_.Error(axis.line, "the axis '", axis.key,
                               "' needs a list of one or more values, as in [1, 2]");
      }
    }
    Table grid;
    for (const Entry& axis : sweep.entries) {
      Table column = {.axes = {axis.key}, .rows = axis.value->entries.size()};
      for (const Entry& value : axis.value->entries) {
        column.cells.push_back(
            Keep(axis.value->is_map() ? value.key : labeller_.LabelOf(*value.value), value.value));
      }
      CAIRN_RETURN_IF_ERROR(RefuseRepeats(column, *axis.value));
      grid = *Join(grid, column);
    }
    return grid;
  }

  absl::StatusOr<Table> ReadTuples(const Node& sweep) {
    Table table = {.rows = sweep.entries.size()};
    std::vector<std::string> axes;
    for (const Entry& tuple : sweep.entries) {
      if (!tuple.value->is_map() || tuple.value->entries.empty()) {
        return document_.Error(tuple.line, "a list under `for` holds maps from axis to value, ",
                               "as in [{n: 1}, {n: 2}], not ", tuple.value->Describe());
      }
      const std::vector<Entry>& given = tuple.value->entries;
      if (axes.empty()) {
        for (const Entry& axis : given) {
          CAIRN_RETURN_IF_ERROR(CheckName(document_, axis, "axis"));
          axes.push_back(axis.key);
          table.axes.push_back(axis.key);
        }
      }
      CAIRN_RETURN_IF_ERROR(document_.CheckKeys(*tuple.value, "this entry of `for`", axes));
      for (const std::string& axis : axes) {
        const auto found = std::ranges::find(given, axis, &Entry::key);
        if (found == given.end()) {
          return document_.Error(tuple.line, "this entry of `for` lacks '", axis,
                                 "'; every entry must name the same axes");
        }
        table.cells.push_back(Keep(labeller_.LabelOf(*found->value), found->value));
      }
    }
    CAIRN_RETURN_IF_ERROR(RefuseRepeats(table, sweep));
    return table;
  }

  Outline& outline_;
  const Document& document_;
  Labeller labeller_;
};

absl::StatusOr<Axes> ReadOver(const Document& document, const Node& over) {
  if (over.is_scalar()) return Axes{over.text};
  Axes axes;
  for (const Entry& entry : over.entries) {
    if (over.is_map() || !entry.value->is_scalar()) {
      return document.Error(entry.line, "`over` takes a list of axis names, as in [rate]");
    }
    if (std::ranges::count(axes, entry.value->text) == 0) axes.push_back(entry.value->text);
  }
  return axes;
}

// The commonest slip is a parameter written beside `kind`.
absl::Status RefuseStrayParameters(const Document& document, const Node& job) {
  const Node* kind_name = job.Find("kind");
  if (kind_name == nullptr) return absl::OkStatus();
  const absl::StatusOr<const spec::Kind*> kind = spec::FindKind(kind_name->text);
  if (!kind.ok()) return absl::OkStatus();
  for (const Entry& entry : job.entries) {
    if (std::ranges::count(kJobKeys, entry.key) == 0 &&
        std::ranges::count((*kind)->params, entry.key, &spec::Param::name) > 0) {
      return document.Error(entry.line, "unknown key '", entry.key,
                            "' in a job; it is a parameter of ", kind_name->text,
                            ", so put it under `with`");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Job> ReadJob(Outline& outline, const Entry& entry) {
  const Document& document = outline.document;
  const Node& node = *entry.value;
  CAIRN_RETURN_IF_ERROR(CheckName(document, entry, "job"));
  if (absl::Status keys = document.CheckKeys(node, "a job", kJobKeys); !keys.ok()) {
    CAIRN_RETURN_IF_ERROR(RefuseStrayParameters(document, node));
    return keys;
  }
  if (node.bytes > kMaxJobBytes) {
    return document.Error(entry.line, "with its aliases written out, job '", entry.key,
                          "' is past the limit of ", FormatBytes(kMaxJobBytes));
  }
  const Node* kind = node.Find("kind");
  if (kind == nullptr) {
    return document.Error(entry.line, "job '", entry.key,
                          "' has no `kind`; `cairn kinds` lists them");
  }
  Job job = {
      .name = entry.key, .line = entry.line, .node = &node, .is_select = kind->text == "select"};
  if (const Node* sweep = node.Find("for")) {
    CAIRN_ASSIGN_OR_RETURN(job.own, SweepReader(outline).Read(*sweep));
  }
  if (const Node* over = node.Find("over")) {
    CAIRN_ASSIGN_OR_RETURN(job.over, ReadOver(document, *over));
  }
  return job;
}

// For a path such as $corpus/etc/words.txt, the entry of that other input; otherwise null.
const Entry* OuterInput(const Node& inputs, std::string_view path) {
  const size_t slash = path.find('/');
  if (!path.starts_with('$') || slash == std::string_view::npos) return nullptr;
  const auto found = std::ranges::find(inputs.entries, path.substr(1, slash - 1), &Entry::key);
  return found == inputs.entries.end() ? nullptr : &*found;
}

// `depth` counts the inputs that lie inside this one and are waiting for its path.
absl::StatusOr<Input> ReadInput(const Outline& outline, const Node& inputs, const Entry& entry,
                                int depth = 0) {
  const Document& document = outline.document;
  const Node& node = *entry.value;
  CAIRN_RETURN_IF_ERROR(CheckName(document, entry, "input"));
  if (node.is_list() || node.is_map()) {
    CAIRN_RETURN_IF_ERROR(document.CheckKeys(node, "an input", kInputKeys));
  }
  const Node* path = node.is_scalar() ? &node : node.Find("path");
  if (path == nullptr) {
    return document.Error(entry.line, "input '", entry.key, "' has no path; write one, or pass ",
                          "--set inputs.", entry.key, ".path=PATH");
  }
  Input input = {.name = entry.key, .line = path->line == 0 ? entry.line : path->line};
  CAIRN_ASSIGN_OR_RETURN(input.path, outline.PathOf(*path));
  if (const Entry* outer = OuterInput(inputs, path->text)) {
    if (depth == kMaxDepth) return document.Error(input.line, "inputs lie inside each other");
    CAIRN_ASSIGN_OR_RETURN(const Input folder, ReadInput(outline, inputs, *outer, depth + 1));
    const std::string rest(path->text.substr(outer->key.size() + 1));
    input.path = folder.path + rest;
    if (input.path.ends_with('/')) input.path.pop_back();
    if (!folder.id.empty()) input.id = folder.id + rest;
    input.stage = folder.stage;
  }
  if (const Node* id = node.Find("id")) {
    if (id->text.empty())
      return document.Error(id->line, "`id` is some text, not ", id->Describe());
    input.id = id->text;
  }
  for (const auto& [key, field] :
       {std::pair("manifest", &input.manifest), {"stage", &input.stage}}) {
    const Node* given = node.Find(key);
    if (given == nullptr) continue;
    const std::optional<bool> flag = ParseBool(given->text);
    if (!flag) {
      return document.Error(given->line, "`", key, "` is true or false, not ", given->Describe());
    }
    *field = *flag;
  }
  return input;
}

// Refuses what is plainly too large before any label or table is made, which takes time for each
// job and each value. ResolveSweeps then measures the rest.
absl::Status CheckSweepSizes(const Document& document, const Node& jobs) {
  double all_rows = 0;
  double all_bytes = 0;
  for (const Entry& job : jobs.entries) {
    const Node* sweep = job.value->Find("for");
    if (sweep == nullptr) continue;
    double rows = sweep->is_list() ? static_cast<double>(sweep->entries.size()) : 1;
    auto row_bytes = static_cast<double>(job.value->bytes - sweep->bytes);
    for (const Entry& axis : sweep->entries) {
      const auto values = static_cast<double>(axis.value->entries.size());
      if (sweep->is_list()) {
        all_bytes += static_cast<double>(axis.value->bytes);
      } else if (values > 0) {
        rows *= values;
        // Each job's name spells out its value, unless a map gives that a label.
        row_bytes += axis.value->is_list() ? static_cast<double>(axis.value->bytes) / values
                                           : kBytesPerValue;
      }
    }
    if (rows > kMaxJobs) {
      return document.Error(sweep->line, "this sweep makes ", ShortestText(rows),
                            " jobs, past the limit of ", kMaxJobs);
    }
    all_rows += rows;
    all_bytes += rows * row_bytes;
    if (all_rows > kMaxJobs) {
      return document.Error(job.line, "the experiment is past the limit of ", kMaxJobs, " jobs");
    }
    if (all_bytes > kMaxExperimentBytes) {
      return document.Error(job.line, "with its sweeps written out, the experiment is past the ",
                            "limit of ", FormatBytes(kMaxExperimentBytes));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTopKeys(const Document& document, const Node& root) {
  // Any other key is allowed if it only holds an anchor, or if it starts with "x-".
  Node known = root;
  std::erase_if(known.entries, [](const Entry& entry) {
    return entry.value->anchored || entry.key.starts_with("x-");
  });
  return document.CheckKeys(known, "an experiment", kTopKeys);
}

// Like any key, `environment` may be a mere place for an anchor, as for variables that jobs share.
absl::Status ReadDefaultEnvironment(const Node& node, Outline& outline) {
  if (!node.anchored) {
    CAIRN_ASSIGN_OR_RETURN(outline.environment, outline.EnvironmentOf(node));
  } else if (node.is_scalar() || node.Find("path") != nullptr) {
    return outline.document.Error(
        node.line, "`environment` has an anchor, so it is unclear whether jobs are to run in it; ",
        "remove the anchor if they are, or else rename the key to x-environment");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Outline::Read(const Node& root) {
  if (!root.is_null()) CAIRN_RETURN_IF_ERROR(CheckTopKeys(document, root));
  const Node* given_name = root.Find("name");
  if (given_name != nullptr && !given_name->is_scalar()) {
    return document.Error(given_name->line, "`name` is some text, not ", given_name->Describe());
  }
  name = given_name != nullptr ? given_name->text : fs::path(document.name()).stem().native();
  if (const absl::Status status = spec::CheckExperimentName(name); !status.ok()) {
    return document.Error(given_name != nullptr ? given_name->line : 1, status.message());
  }
  if (const Node* given = root.Find("environment")) {
    CAIRN_RETURN_IF_ERROR(ReadDefaultEnvironment(*given, *this));
  }
  const Node* input_map = root.Find("inputs");
  const Node* job_map = root.Find("jobs");
  for (const Node* map : {input_map, job_map}) {
    if (map == nullptr || map->is_map()) continue;
    return document.Error(map->line, map == job_map ? "`jobs`" : "`inputs`",
                          " is a map from names to their settings, not ", map->Describe());
  }
  if (job_map == nullptr || job_map->entries.empty()) {
    return document.Error(std::max(root.line, 1U), "there are no jobs; list them under `jobs`");
  }
  if (input_map != nullptr) {
    for (const Entry& entry : input_map->entries) {
      CAIRN_ASSIGN_OR_RETURN(inputs.emplace_back(), ReadInput(*this, *input_map, entry));
      input_names.insert(entry.key);
    }
  }
  jobs.reserve(job_map->entries.size());
  job_indexes.reserve(job_map->entries.size());
  CAIRN_RETURN_IF_ERROR(CheckSweepSizes(document, *job_map));
  for (const Entry& entry : job_map->entries) {
    job_indexes[entry.key] = jobs.size();
    CAIRN_ASSIGN_OR_RETURN(jobs.emplace_back(), ReadJob(*this, entry));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Outline::PathOf(const Node& scalar) const {
  if (scalar.text.empty() || scalar.text.find('\0') != std::string::npos) {
    return document.Error(scalar.line, "a path is expected here, not ", scalar.Describe());
  }
  fs::path path = Unescaped(scalar);
  if (const char* home = std::getenv("HOME"); home != nullptr && scalar.text.starts_with("~/")) {
    path = fs::path(home) / scalar.text.substr(2);
  }
  std::error_code error;
  path = scalar.line == 0 ? fs::absolute(path, error) : folder / path;
  // Where ".." leads depends on the links before it.
  fs::path resolved;
  for (const fs::path& part : path) {
    if (part == ".." && fs::is_symlink(resolved, error))
      resolved = fs::weakly_canonical(resolved, error);
    if (part == "..") {
      resolved = resolved.parent_path();
    } else if (part != "." && !part.empty()) {
      resolved /= part;
    }
  }
  if (ToValidUtf8(resolved.native()) != resolved.native()) {
    return document.Error(scalar.line, "the path ", resolved.native(), " is not UTF-8; rename it");
  }
  return resolved.native();
}

absl::StatusOr<v1::Environment> Outline::EnvironmentOf(const Node& node) const {
  if (!node.is_scalar()) {
    CAIRN_RETURN_IF_ERROR(document.CheckKeys(node, "an environment", kEnvironmentKeys));
  }
  const Node* path = node.is_scalar() ? &node : node.Find("path");
  if (path == nullptr) return document.Error(node.line, "this environment has no `path`");
  for (const Node* part : {path, node.Find("id")}) {
    if (part == nullptr || !AsReference(*part)) continue;
    return document.Error(part->line, part->text, " cannot stand here; an environment is a path, ",
                          "and a job's may follow an axis as a whole, as in `environment: $env`");
  }
  v1::Environment given;
  given.mutable_source()->set_file(document.name());
  given.mutable_source()->set_line(path->line);
  if (node.is_scalar() && node.text == "none") return given;
  CAIRN_ASSIGN_OR_RETURN(*given.mutable_path(), PathOf(*path));
  if (const Node* id = node.Find("id")) {
    if (id->text.empty())
      return document.Error(id->line, "`id` is some text, not ", id->Describe());
    given.set_id(id->text);
  }
  if (const Node* binds = node.Find("binds")) {
    for (const Entry& bind : binds->AsItems()) {
      CAIRN_ASSIGN_OR_RETURN(*given.add_binds(), PathOf(*bind.value));
    }
  }
  return given;
}

const Job* Outline::FindJob(std::string_view job_name) const {
  const auto found = job_indexes.find(job_name);
  return found == job_indexes.end() ? nullptr : &jobs[found->second];
}

}  // namespace cairn::experiment
