#include "server/report/table.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/json_number.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/spec/names.h"

namespace cairn::report {
namespace {

using Json = nlohmann::ordered_json;
using Names = google::protobuf::RepeatedPtrField<std::string>;
using Labels = std::vector<std::pair<std::string, std::string>>;

struct Value {
  std::string name;
  std::string json;
  bool by_default;  // It has a column even if the request does not name it.
};

struct Entry {
  const TableJob* job;
  spec::FullName name;
  std::vector<Value> values;

  bool done() const { return job->summary.state() == v1::JOB_STATE_DONE; }
  std::set<std::string> Axes() const {
    std::set<std::string> axes;
    for (const auto& [axis, value] : name.labels) axes.insert(axis);
    return axes;
  }
};

// `sweep` is empty unless jobs of several sweeps share rows.
struct Column {
  std::string sweep;
  std::string value;

  bool operator==(const Column&) const = default;
};

template <typename Item>
size_t PlaceOf(std::vector<Item>& items, const Item& item) {
  const size_t place = std::ranges::find(items, item) - items.begin();
  if (place == items.size()) items.push_back(item);
  return place;
}

bool Matches(const std::string& wanted, const std::string& sweep, const std::string& value) {
  return wanted == value || wanted == absl::StrCat(sweep, ".", value);
}

// Each entry of a map is a value called NAME.KEY, which is shown by default only if the job has no
// plain value. The interval of another value is shown only if it is asked for.
std::vector<Value> ValuesOf(const TableJob& job) {
  std::vector<Value> values;
  const auto is_plain = [](const v1::Output& output) { return !output.json().starts_with('{'); };
  const bool has_plain = std::ranges::any_of(job.summary.values(), is_plain);
  for (const v1::Output& output : job.summary.values()) {
    if (is_plain(output)) {
      const bool is_extra = IntervalOf(output.name(), output.json()).has_value() &&
                            std::ranges::any_of(job.summary.values(), [&](const v1::Output& other) {
                              return other.name() + "_interval" == output.name();
                            });
      values.push_back({output.name(), output.json(), !is_extra});
      continue;
    }
    const Json map = Json::parse(output.json(), nullptr, /*allow_exceptions=*/false);
    for (const auto& [key, item] : map.items()) {
      if (item.is_structured()) continue;
      values.push_back({absl::StrCat(output.name(), ".", key), item.dump(), !has_plain});
    }
  }
  const bool only_curves = values.empty() && !job.will_have_values;
  for (const v1::Point& point : job.summary.latest()) {
    if (std::ranges::count(values, point.curve(), &Value::name) > 0) continue;
    values.push_back({point.curve(), NumberJson(point.value()),
                      only_curves && point.curve() != "learning_rate"});
  }
  return values;
}

// Keeps the sweeps that have something to show, each whole, so that unfinished jobs have rows too.
// If a whole experiment was named, only its most telling jobs stay: it prefers sweeps to single
// jobs, and then values to curves.
void ChooseSweeps(const Names& wanted, std::vector<Entry>& entries) {
  constexpr int kNothing = 0, kAlways = 5;
  const auto rank = [&](const Entry& entry) {
    const auto is_wanted = [&](const Value& value) {
      return std::ranges::any_of(wanted, [&](const std::string& name) {
        return Matches(name, entry.name.name, value.name);
      });
    };
    const int swept = entry.name.labels.empty() ? 0 : 2;
    if (!wanted.empty()) return std::ranges::any_of(entry.values, is_wanted) ? kAlways : kNothing;
    const bool has_values = entry.job->will_have_values || entry.job->summary.values_size() > 0;
    if (entry.job->chosen) return kAlways;
    return has_values ? 2 + swept : entry.values.empty() ? kNothing : 1 + swept;
  };
  std::map<std::pair<std::string, std::string>, int> ranks;
  const auto sweep_rank = [&](const Entry& entry) -> int& {
    return ranks[{entry.job->summary.experiment(), entry.name.name}];
  };
  int least = 1;
  for (const Entry& entry : entries) {
    const int own = rank(entry);
    sweep_rank(entry) = std::max(sweep_rank(entry), own);
    if (own != kAlways) least = std::max(least, own);
  }
  std::erase_if(entries, [&](const Entry& entry) { return sweep_rank(entry) < least; });
}

absl::Status CheckNames(const Names& wanted, const std::vector<Entry>& entries) {
  std::set<std::string> known;
  std::set<std::string> qualified;
  for (const Entry& entry : entries) {
    for (const Value& value : entry.values) {
      known.insert(value.name);
      qualified.insert(absl::StrCat(entry.name.name, ".", value.name));
    }
  }
  for (const std::string& name : wanted) {
    if (known.empty() || known.contains(name) || qualified.contains(name)) continue;
    return Invalid("no job has reported '", name, "'; ",
                   Suggest(name, {known.begin(), known.end()}));
  }
  return absl::OkStatus();
}

class Builder {
 public:
  Builder(const v1::GetTableRequest& request, const std::vector<Entry>& entries)
      : request_(request), entries_(entries) {
    const std::set<std::string> axes = entries.front().Axes();
    const auto has_same_axes = [&](const Entry& entry) { return entry.Axes() == axes; };
    const auto is_other = [&](const Entry& entry) {
      return entry.name.name != entries[0].name.name;
    };
    joined_ = !axes.empty() && std::ranges::all_of(entries, has_same_axes) &&
              std::ranges::any_of(entries, is_other);
  }

  v1::GetTableResponse Build() {
    for (const std::string& name : request_.values()) ChooseColumns(&name);
    if (request_.values().empty()) ChooseColumns(nullptr);
    for (const Entry& entry : entries_) Enter(entry);
    AddLabels();
    for (size_t column = 0; column < columns_.size(); ++column) FinishColumn(column);
    return std::move(table_);
  }

 private:
  Column ColumnOf(const Entry& entry, const Value& value) const {
    return {joined_ ? entry.name.name : "", value.name};
  }

  void ChooseColumns(const std::string* wanted) {
    for (const Entry& entry : entries_) {
      for (const Value& value : entry.values) {
        if (wanted == nullptr ? value.by_default : Matches(*wanted, entry.name.name, value.name)) {
          PlaceOf(columns_, ColumnOf(entry, value));
        }
      }
    }
  }

  // The two labels that are not axes begin with a space, which no axis can.
  v1::TableRow& RowOf(const Entry& entry) {
    Labels labels = {{" experiment", entry.job->summary.experiment()}};
    if (!joined_) labels.emplace_back(" job", entry.name.name);
    labels.insert(labels.end(), entry.name.labels.begin(), entry.name.labels.end());
    for (const auto& [axis, value] : labels) PlaceOf(axes_, axis);
    const auto [place, added] = rows_.try_emplace({labels.begin(), labels.end()}, rows_.size());
    if (!added) return *table_.mutable_rows(place->second);
    v1::TableRow& row = *table_.add_rows();
    row.set_state(v1::JOB_STATE_DONE);
    for (size_t i = 0; i < columns_.size(); ++i) row.add_cells();
    return row;
  }

  void Enter(const Entry& entry) {
    const v1::JobSummary& job = entry.job->summary;
    v1::TableRow& row = RowOf(entry);
    if (row.state() == v1::JOB_STATE_DONE) row.set_state(job.state());
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (joined_ && columns_[i].sweep != entry.name.name) continue;
      v1::TableCell& cell = *row.mutable_cells(i);
      cell.set_job(absl::StrCat(job.experiment(), "/", job.name()));
      const auto value = std::ranges::find(entry.values, columns_[i].value, &Value::name);
      if (value == entry.values.end()) continue;
      cell.set_json(value->json);
      cell.set_partial(!entry.done());
      if (IsMaximized(entry, *value)) maximized_.insert(i);
      if (job.stale()) cell.set_stale(true);
      if (entry.done()) AddRival(i, entry, cell);
    }
  }

  bool IsMaximized(const Entry& entry, const Value& value) const {
    return std::ranges::any_of(request_.maximize(), [&](const std::string& name) {
      return Matches(name, entry.name.name, value.name);
    });
  }

  // A dev and a test score may share a column, but are not compared. Single jobs are compared if
  // they have one name, as in different experiments.
  void AddRival(size_t column, const Entry& entry, v1::TableCell& cell) {
    if (const std::optional<double> number = ParseFloat(cell.json())) {
      rivals_[column][entry.name.name].emplace(*number, &cell);
    }
  }

  void AddLabels() {
    for (const std::string& axis : axes_) {
      std::vector<std::string> labels(rows_.size());
      for (const auto& [key, row] : rows_) {
        if (const auto label = key.find(axis); label != key.end()) labels[row] = label->second;
      }
      const std::string name = axis.starts_with(' ') ? axis.substr(1) : axis;
      if (std::ranges::count(labels, labels[0]) == std::ssize(labels)) {
        v1::Label& constant = *table_.add_constants();
        constant.set_axis(name);
        constant.set_value(labels[0]);
        continue;
      }
      table_.add_label_columns(name);
      for (size_t row = 0; row < labels.size(); ++row) {
        table_.mutable_rows(row)->add_labels(labels[row]);
      }
    }
  }

  void FinishColumn(size_t index) {
    const Column& column = columns_[index];
    const std::string name = joined_ ? absl::StrCat(column.sweep, ".", column.value) : column.value;
    table_.add_value_columns(name);
    const bool maximized = maximized_.contains(index);
    if (maximized) table_.add_maximized(name);
    for (const auto& [sweep, cells] : rivals_[index]) {
      const double lowest = cells.begin()->first, highest = cells.rbegin()->first;
      if (lowest == highest) continue;
      for (const auto& [number, cell] : cells) {
        cell->set_best(number == (maximized ? highest : lowest));
      }
    }
  }

  const v1::GetTableRequest& request_;
  const std::vector<Entry>& entries_;
  bool joined_;  // Several sweeps have the same axes, so their jobs share rows.
  std::vector<Column> columns_;
  std::vector<std::string> axes_;
  std::map<std::map<std::string, std::string>, size_t> rows_;  // By their labels.
  std::set<size_t> maximized_;
  // The numbers among which the best is marked, by column and then by sweep.
  std::map<size_t, std::map<std::string, std::multimap<double, v1::TableCell*>>> rivals_;
  v1::GetTableResponse table_;
};

}  // namespace

absl::StatusOr<v1::GetTableResponse> MakeTable(const v1::GetTableRequest& request,
                                               const std::vector<TableJob>& jobs) {
  constexpr uint32_t kMostDecimals = 17;
  if (request.decimals() > kMostDecimals) {
    return Invalid("a table has at most ", kMostDecimals, " decimals, not ", request.decimals());
  }
  std::vector<Entry> entries;
  entries.reserve(jobs.size());
  for (const TableJob& job : jobs) {
    const spec::FullName unnamed = {job.summary.id().substr(0, 12)};
    const std::string& name = job.summary.name();
    entries.push_back({&job, name.empty() ? unnamed : spec::FullName::Parse(name).value_or(unnamed),
                       ValuesOf(job)});
  }
  CAIRN_RETURN_IF_ERROR(CheckNames(request.values(), entries));
  CAIRN_RETURN_IF_ERROR(CheckNames(request.maximize(), entries));
  ChooseSweeps(request.values(), entries);
  if (entries.empty()) {
    return absl::FailedPreconditionError(
        "there is nothing to tabulate yet: no matching job has reported a value or a metric");
  }
  v1::GetTableResponse table = Builder(request, entries).Build();
  if (request.format() != v1::TABLE_FORMAT_UNSPECIFIED) {
    table.set_text(
        WriteTable(table, request.format(),
                   request.has_decimals() ? std::optional<int>(request.decimals()) : std::nullopt));
  }
  return table;
}

}  // namespace cairn::report
