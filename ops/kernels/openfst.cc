#include "ops/kernels/openfst.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <unordered_map>
#include <utility>

#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

struct Line {
  int64_t number;
  std::vector<std::string_view> fields;

  bool IsFinalState() const { return fields.size() <= 2; }

  int32_t Integer(size_t index, const char* what) const {
    int32_t value = 0;
    Require(Parse(fields[index], value) && value >= 0, "line ", number, ": the ", what, " '",
            fields[index], "' is not a number from 0; use fstprint without symbol tables");
    return value;
  }

  float Cost(size_t index) const {
    double value = 0;
    if (index >= fields.size()) return 0;
    Require(Parse(fields[index], value) && !std::isnan(value), "line ", number, ": the weight '",
            fields[index], "' is not a number");
    return value;
  }

  template <typename T>
  static bool Parse(std::string_view text, T& value) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc() && end == text.data() + text.size();
  }
};

std::vector<Line> SplitLines(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  Require(text.find('\0') == std::string_view::npos,
          "it is not UTF-8 text; convert a binary FST with fstprint");
  std::vector<Line> lines;
  Line line{.number = 1};
  for (size_t at = 0; at <= text.size();) {
    const size_t end = std::min(text.find_first_of(" \t\r\n", at), text.size());
    if (end > at) line.fields.push_back(text.substr(at, end - at));
    at = end + 1;
    if (end < text.size() &&
        (text[end] == ' ' || text[end] == '\t' || text.substr(end, 2) == "\r\n"))
      continue;
    if (!line.fields.empty()) lines.push_back(line);
    line = {.number = line.number + 1};
  }
  return lines;
}

// In "0 1 5 2" the 2 is a transducer's output label, or an acceptor's weight.
bool IsAcceptor(const std::vector<Line>& lines) {
  const Line* ambiguous = nullptr;
  for (const Line& line : lines) {
    if (line.IsFinalState()) continue;
    int32_t label = 0;
    if (line.fields.size() != 4) return line.fields.size() == 3;
    if (!Line::Parse(line.fields[3], label) || label < 0) return true;
    if (!ambiguous && line.fields[2] != line.fields[3]) ambiguous = &line;
  }
  if (ambiguous) {
    Refuse("line ", ambiguous->number, ": '", ambiguous->fields[3],
           "' could be an output label or a weight; set the option acceptor to say which");
  }
  return false;
}

}  // namespace

ParsedAutomaton ParseOpenFst(std::string_view text, const OpenFstOptions& options) {
  const std::vector<Line> lines = SplitLines(text);
  const bool acceptor = options.acceptor ? *options.acceptor : IsAcceptor(lines);
  const size_t weight_field = acceptor ? 3 : 4;
  // Numbered as they appear, because the first line names the start state.
  std::unordered_map<int32_t, int32_t> numbers;
  const auto state = [&](const Line& line, size_t field) {
    return numbers.try_emplace(line.Integer(field, "state"), numbers.size()).first->second;
  };
  ParsedAutomaton automaton;
  std::map<int32_t, float> final_costs;
  for (const Line& line : lines) {
    const int32_t from = state(line, 0);
    if (line.IsFinalState()) {
      final_costs[from] = line.Cost(1);
      continue;
    }
    Require(line.fields.size() == weight_field || line.fields.size() == weight_field + 1, "line ",
            line.number, " has ", line.fields.size(), " fields, but an arc of ",
            acceptor ? "an acceptor" : "a transducer", " has ", weight_field, " or ",
            weight_field + 1);
    const int32_t label = line.Integer(2, "label");
    if (!acceptor) line.Integer(3, "output label");
    Require(label >= options.label_offset, "line ", line.number, ": the label ", label,
            " is no class, and every arc must consume a frame; apply fstrmepsilon, or set "
            "label_offset to 0");
    automaton.edges.push_back({from, state(line, 1), label - options.label_offset});
    automaton.costs.push_back(line.Cost(weight_field));
  }
  Require(!automaton.edges.empty(), "it has no arcs");
  Require(!final_costs.empty(), "it has no final state; add a line that holds only its number");

  // There can be one end state only, so each arc into a final state gets a twin that leads there.
  const int32_t end = std::ssize(numbers);
  automaton.states = end + 1;
  for (size_t e = 0, count = automaton.edges.size(); e < count; ++e) {
    const ParsedAutomaton::Edge edge = automaton.edges[e];
    const auto final_cost = final_costs.find(edge.to);
    if (final_cost == final_costs.end()) continue;
    automaton.edges.push_back({edge.from, end, edge.label});
    automaton.costs.push_back(automaton.costs[e] + final_cost->second);
  }
  return automaton;
}

}  // namespace cairn::ops
