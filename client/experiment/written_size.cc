#include "client/experiment/written_size.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_split.h"
#include "client/experiment/limits.h"
#include "client/experiment/reference.h"
#include "proto/spec/names.h"

namespace cairn::experiment {
namespace {

// For each value of an axis, in how many of a job's points, or of their lists' items, it stands.
using Occurrences = std::vector<std::pair<const AxisValue*, double>>;

class JobMeasurer {
 public:
  JobMeasurer(const Outline& outline, const Job& job, ReferenceCounter& counter)
      : outline_(outline),
        job_(job),
        counter_(counter),
        rows_(static_cast<double>(job.points->rows)) {}

  WrittenSize Measure() {
    ReferenceCounter::Tallies references;
    double fixed = 0;
    for (const Entry& entry : job_.node->entries) {
      if (entry.key == "for" || entry.key == "over") continue;
      fixed += static_cast<double>(entry.value->bytes);
      counter_.Count(*entry.value, references);
    }
    double total = rows_ * fixed;
    for (const std::string_view axis : job_.points->axes) total += LabelBytes(axis);
    // For each axis, what each of its values adds to one point.
    std::map<std::string_view, std::vector<double>> added;
    for (const auto& [text, tally] : references) {
      const Reference reference = *AsReference(*tally.first);
      if (IsOutput(reference)) {
        total += tally.count * OutputBytes(*tally.first, reference);
        continue;
      }
      const Occurrences& values = OccurrencesOn(reference.name);
      std::vector<double>& by_value = added[reference.name];
      by_value.resize(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        const auto& [value, occurrences] = values[i];
        const double bytes =
            tally.count * ValueBytes(*value, text.substr(reference.name.size() + 1));
        total += occurrences * bytes;
        by_value[i] += bytes;
      }
    }
    double largest = total / rows_;
    for (const auto& [axis, by_value] : added) {
      for (const double bytes : by_value) largest = std::max(largest, fixed + bytes);
    }
    return {total, largest};
  }

 private:
  bool IsOutput(const Reference& reference) const {
    return !reference.field.empty() && outline_.FindJob(reference.name) != nullptr;
  }

  const Occurrences& OccurrencesOn(std::string_view axis) {
    const auto [known, is_new] = occurrences_.try_emplace(axis);
    if (is_new) known->second = CountOccurrences(axis);
    return known->second;
  }

  Occurrences CountOccurrences(std::string_view axis) const {
    const Table& points = *job_.points;
    if (points.axes == Axes{axis}) {  // Then each point has a value of its own.
      Occurrences each_once;
      each_once.reserve(points.rows);
      for (const AxisValue* value : points.cells) each_once.emplace_back(value, 1);
      return each_once;
    }
    absl::flat_hash_map<const AxisValue*, double> counts;
    if (points.Has(axis)) {
      const size_t column = std::ranges::find(points.axes, axis) - points.axes.begin();
      for (size_t cell = column; cell < points.cells.size(); cell += points.axes.size()) {
        ++counts[points.cells[cell]];
      }
      return {counts.begin(), counts.end()};
    }
    for (const Gathering& gathering : job_.gatherings) {
      if (!gathering.table.Has(axis)) continue;
      for (const auto& [key, users] : IndexRows(points, gathering.kept)) {
        for (const size_t row : gathering.groups.at(key)) {
          counts[gathering.table.At(row, axis)] += static_cast<double>(users.size());
        }
      }
      break;
    }
    return {counts.begin(), counts.end()};
  }

  double LabelBytes(std::string_view axis) {
    double bytes = 0;
    for (const auto& [value, occurrences] : OccurrencesOn(axis)) {
      bytes += occurrences * static_cast<double>(axis.size() + value->label.size());
    }
    return bytes;
  }

  // What one reference to an output adds to all points: a job's full name, or a list of them.
  double OutputBytes(const Node& node, const Reference& reference) {
    const auto [known, is_new] = output_bytes_.try_emplace(node.text);
    if (!is_new) return known->second;
    const Job& target = *outline_.FindJob(reference.name);
    spec::FullName pinned;
    if (!reference.labelled.empty()) pinned = *spec::FullName::Parse(reference.labelled);
    double items = 0;
    double bytes = 0;
    for (const std::string_view axis : target.points ? target.points->axes : Axes()) {
      const auto is_pin = [&](const auto& label) { return label.first == axis; };
      if (std::ranges::any_of(pinned.labels, is_pin)) continue;
      bytes += LabelBytes(axis);
      if (job_.points->Has(axis)) continue;
      items = 0;
      for (const auto& [value, occurrences] : OccurrencesOn(axis)) items += occurrences;
    }
    return known->second = bytes + items * static_cast<double>(node.bytes) +
                           std::max(items, rows_) * static_cast<double>(target.name.size());
  }

  // Of an axis's value, or of the part that `keys`, as in ".size.width", lead to.
  double ValueBytes(const AxisValue& value, std::string_view keys) {
    const Node* part = value.node;
    if (keys.empty() && part->is_scalar() && !AsReference(*part))
      return static_cast<double>(part->bytes);
    for (const std::string_view key : absl::StrSplit(keys, '.', absl::SkipEmpty())) {
      part = part->Find(key);
      if (part == nullptr) return 0;
    }
    auto bytes = static_cast<double>(part->bytes);
    ReferenceCounter::Tallies references;
    counter_.Count(*part, references);
    for (const auto& [text, tally] : references) {
      const Reference reference = *AsReference(*tally.first);
      if (IsOutput(reference)) bytes += tally.count * OutputBytes(*tally.first, reference) / rows_;
    }
    return bytes;
  }

  const Outline& outline_;
  const Job& job_;
  ReferenceCounter& counter_;
  const double rows_;
  absl::node_hash_map<std::string_view, Occurrences> occurrences_;
  absl::node_hash_map<std::string_view, double> output_bytes_;
};

}  // namespace

void ReferenceCounter::Count(const Node& node, Tallies& tallies) {
  // Below this, a walk is quicker than a look into known_.
  constexpr uint64_t kSmallBytes = 512;
  const auto add = [&](const Node& first, double count) {
    tallies.try_emplace(first.text, Tally{&first, tallies.size(), 0}).first->second.count += count;
  };
  if (AsReference(node)) add(node, 1);
  if (node.bytes < kSmallBytes || node.entries.empty()) {
    for (const Entry& entry : node.entries) Count(*entry.value, tallies);
    return;
  }
  const auto [known, is_new] = known_.try_emplace(&node);
  Tallies& inner = known->second;
  if (is_new) {
    for (const Entry& entry : node.entries) Count(*entry.value, inner);
  }
  for (const Tally* tally : InOrder(inner)) add(*tally->first, tally->count);
}

std::vector<const ReferenceCounter::Tally*> ReferenceCounter::InOrder(const Tallies& tallies) {
  std::vector<const Tally*> ordered(tallies.size());
  for (const auto& [text, tally] : tallies) ordered[tally.order] = &tally;
  return ordered;
}

WrittenSize MeasureJob(const Outline& outline, const Job& job, ReferenceCounter& counter) {
  return JobMeasurer(outline, job, counter).Measure();
}

}  // namespace cairn::experiment
