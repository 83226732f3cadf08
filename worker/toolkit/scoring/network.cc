#include "worker/toolkit/scoring/network.h"

namespace cairn::scoring {
namespace {

Network::Arc WordArc(std::string_view written, Leniency leniency, Numbering& numbering) {
  Network::Arc arc = {.written = written, .word = written};
  arc.optional = leniency.optional_words && written.starts_with('(') && written.ends_with(')');
  if (arc.optional) arc.word = written.substr(1, written.size() - 2);
  // As in sclite, `(fi-)` is a fragment and `(-ish)` is not.
  arc.fragment = leniency.fragments && (written.starts_with('-') || arc.word.ends_with('-'));
  arc.symbol = numbering[arc.word];
  return arc;
}

}  // namespace

Network::Network(const Tokens& tokens, Leniency leniency, Numbering& numbering)
    : arcs_(1), links_{0} {
  struct Links {
    int32_t first;
    int32_t count;
  };
  struct Group {
    Links entries;
    std::vector<int32_t> exits;
  };
  std::vector<Group> open;
  Links latest = {0, 1};
  const auto link = [&](std::span<const int32_t> arcs) {
    latest = {static_cast<int32_t>(links_.size()), static_cast<int32_t>(arcs.size())};
    links_.insert(links_.end(), arcs.begin(), arcs.end());
  };
  const auto append_latest = [&](std::vector<int32_t>& arcs) {
    const auto first = links_.begin() + latest.first;
    arcs.insert(arcs.end(), first, first + latest.count);
  };
  for (const Token& token : tokens) {
    using enum Token::Kind;
    if (token.kind != kWord) is_plain_ = false;
    if (token.kind == kOpen) {
      open.push_back({latest});
    } else if (token.kind == kOr) {
      append_latest(open.back().exits);
      latest = open.back().entries;
    } else if (token.kind == kClose) {
      append_latest(open.back().exits);
      link(open.back().exits);
      open.pop_back();
    } else {
      const int32_t number = size();
      Arc& arc = arcs_.emplace_back(token.kind == kWord ? WordArc(token.word, leniency, numbering)
                                                        : Arc{});
      arc.first_link = latest.first;
      arc.link_count = latest.count;
      if (arc.optional || arc.fragment) is_plain_ = false;
      link({&number, 1});
    }
  }
  append_latest(ends_);
}

std::vector<int32_t> Network::Symbols() const {
  std::vector<int32_t> symbols;
  symbols.reserve(arcs_.size());
  for (const Arc& arc : std::span(arcs_).subspan(1)) symbols.push_back(arc.symbol);
  return symbols;
}

bool MatchAsFragments(std::string_view reference, std::string_view hypothesis) {
  // If both are fragments, the reference's decides.
  for (const auto& [part, whole] :
       {std::pair(reference, hypothesis), std::pair(hypothesis, reference)}) {
    if (part.size() < 2) continue;
    if (part.starts_with('-')) return whole.ends_with(part.substr(1));
    if (part.ends_with('-')) return whole.starts_with(part.substr(0, part.size() - 1));
  }
  return reference == hypothesis;
}

}  // namespace cairn::scoring
