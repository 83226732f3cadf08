#include "worker/toolkit/ngram/arpa_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/text/text_file.h"

namespace cairn::ngram {
namespace {

constexpr size_t kMaxArpaLineBytes = 1 << 20;
constexpr int64_t kMaxPreambleLines = 10'000;
constexpr size_t kMaxArpaOrder = 64;
// IRSTLM's rounding can leave a probability a little above 1.
constexpr float kRoundingAboveZero = 0.01F;

std::optional<float> ParseLogarithm(std::string_view text) {
  absl::ConsumePrefix(&text, "+");
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  constexpr double kLargest = 1e30;
  if (error != std::errc() || end != text.end() || !(value < kLargest)) return std::nullopt;
  return value < -kLargest ? kLogOfZero : static_cast<float>(value);
}

std::string QuotedStart(std::string_view text) {
  constexpr size_t kShown = 60;
  return absl::StrCat("'", ToValidUtf8(text.substr(0, kShown)),
                      text.size() > kShown ? "...'" : "'");
}

class ArpaParser {
 public:
  ArpaParser(const fs::path& path, ArpaVisitor& visitor) : path_(path), visitor_(visitor) {}

  absl::Status Take(int64_t number, std::string_view line) {
    line_ = number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty()) return absl::OkStatus();
    switch (part_) {
      case Part::kPreamble:
        return TakePreamble(line);
      case Part::kCounts:
        return line[0] == '\\' ? TakeHeading(line) : Here(TakeCount(line));
      case Part::kEntries:
        return line[0] == '\\' ? TakeHeading(line) : Here(TakeEntry(line));
      case Part::kAfterEnd:
        break;
    }
    return line == "\\data\\" ? Here(Invalid("a second model starts here; keep one in a file"))
                              : absl::OkStatus();
  }

  absl::Status Finish() const {
    if (part_ == Part::kPreamble) return NotArpa();
    if (part_ == Part::kAfterEnd) return absl::OkStatus();
    return Here(Invalid("the file ends without \\end\\, so it was cut short; copy it again"));
  }

 private:
  enum class Part { kPreamble, kCounts, kEntries, kAfterEnd };

  absl::Status Here(const absl::Status& status) const {
    return status.ok() ? status : WithContext(status, absl::StrCat(path_.native(), ":", line_));
  }

  absl::Status NotArpa() const {
    return Invalid(path_.native(),
                   " is not an ARPA file, since no line \\data\\ starts it; an `ngram` job makes "
                   "one from text");
  }

  absl::Status TakePreamble(std::string_view line) {
    if (line == "\\data\\") part_ = Part::kCounts;
    // They look like ARPA files, but their numbers mean something else.
    if (line == "iARPA" || absl::StartsWith(line, "qARPA")) {
      return Here(Invalid("this is IRSTLM's own format ", line.substr(0, 5),
                          "; `compile-lm --text=yes` makes an ARPA file of an iARPA one"));
    }
    return line_ > kMaxPreambleLines ? NotArpa() : absl::OkStatus();
  }

  absl::Status TakeCount(std::string_view line) {
    std::string_view rest = line;
    const size_t equals = absl::ConsumePrefix(&rest, "ngram") ? rest.find('=') : rest.npos;
    size_t order = 0;
    int64_t count = 0;
    if (equals == rest.npos || !absl::SimpleAtoi(rest.substr(0, equals), &order) ||
        !absl::SimpleAtoi(rest.substr(equals + 1), &count) || count < 0 ||
        order != counts_.size() + 1) {
      return Invalid("expected 'ngram ", counts_.size() + 1, "=COUNT' or '\\1-grams:', but found ",
                     QuotedStart(line));
    }
    if (order > kMaxArpaOrder) return Invalid("the highest order can be ", kMaxArpaOrder);
    counts_.push_back(count);
    count_lines_.push_back(line_);
    return absl::OkStatus();
  }

  absl::Status TakeHeading(std::string_view line) {
    if (part_ == Part::kCounts) {
      if (counts_.empty()) return Here(Invalid("expected 'ngram 1=COUNT' after \\data\\"));
      CAIRN_RETURN_IF_ERROR(Here(visitor_.Begin(counts_)));
    }
    const bool is_end = line == "\\end\\";
    size_t next = counts_.size() + 1;
    if (std::string_view digits = line.substr(1);
        !is_end && (!absl::ConsumeSuffix(&digits, "-grams:") || !absl::SimpleAtoi(digits, &next) ||
                    next <= order_ || next > counts_.size())) {
      return Here(Invalid(
          "expected ",
          order_ < counts_.size() ? absl::StrCat("\\", order_ + 1, "-grams:") : "\\end\\",
          ", since the header counts ", counts_.size(), " orders, but found ", QuotedStart(line)));
    }
    // An order without entries may lack its heading.
    for (order_ = std::max<size_t>(order_, 1); order_ < next; ++order_) {
      if (entries_ != counts_[order_ - 1]) return Here(WrongCount(absl::StrCat("only ", entries_)));
      CAIRN_RETURN_IF_ERROR(visitor_.EndOrder(static_cast<int>(order_)));
      entries_ = 0;
    }
    part_ = is_end ? Part::kAfterEnd : Part::kEntries;
    return absl::OkStatus();
  }

  absl::Status WrongCount(std::string_view found) const {
    return Invalid("line ", count_lines_[order_ - 1], " promises ", counts_[order_ - 1], " ",
                   order_, "-grams, but there are ", found,
                   "; if you have edited the file, correct that count");
  }

  absl::Status TakeEntry(std::string_view line) {
    // Only ASCII's blanks part the fields: other tools let a word have any other space.
    const auto is_blank = [](char byte) { return byte == ' ' || byte == '\t'; };
    fields_.clear();
    for (const char* at = line.begin(); at != line.end();) {
      const char* end = std::find_if(at, line.end(), is_blank);
      fields_.emplace_back(at, end);
      at = std::find_if_not(end, line.end(), is_blank);
    }
    const std::optional<float> probability = ParseLogarithm(fields_[0]);
    const std::optional<float> backoff =
        fields_.size() == order_ + 2 ? ParseLogarithm(fields_.back()) : 0.0F;
    if (!probability || !backoff || fields_.size() <= order_ || fields_.size() > order_ + 2) {
      return Invalid("expected a log10 probability such as -1.5, ", order_,
                     order_ == 1 ? " word" : " words", " and perhaps a back-off weight, but found ",
                     QuotedStart(line));
    }
    if (*probability > kRoundingAboveZero)
      return Invalid("a log10 probability cannot be positive, but this is ", fields_[0]);
    if (++entries_ > counts_[order_ - 1]) return WrongCount("more");
    return visitor_.Add(
        {std::span(fields_).subspan(1, order_), std::min(*probability, 0.0F), *backoff});
  }

  const fs::path& path_;
  ArpaVisitor& visitor_;
  Part part_ = Part::kPreamble;
  int64_t line_ = 0;
  std::vector<int64_t> counts_;
  std::vector<int64_t> count_lines_;
  size_t order_ = 0;
  int64_t entries_ = 0;  // Of that order, so far.
  std::vector<std::string_view> fields_;
};

absl::Status RefuseBinaryModel(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(const std::string start, ReadRange(path, 0, 32));
  if (start.starts_with("mmap lm ")) {
    return Invalid(path.native(),
                   " is in KenLM's binary format; give the ARPA file that it was built from");
  }
  if (start.starts_with("Trie Language Model") || absl::StrContains(start, "Darpa Trigram LM")) {
    return Invalid(path.native(),
                   " is in Sphinx's binary format; `sphinx_lm_convert -ofmt arpa` makes an ARPA "
                   "file of it");
  }
  if (path.extension() == ".onnx")
    return Invalid(path.native(), " is an exported model; give the training's checkpoint");
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadArpa(const fs::path& path, ArpaVisitor& visitor) {
  CAIRN_RETURN_IF_ERROR(RefuseBinaryModel(path));
  ArpaParser parser(path, visitor);
  CAIRN_RETURN_IF_ERROR(formats::ForEachTextLine(
      path, kMaxArpaLineBytes,
      [&](int64_t number, std::string_view line) { return parser.Take(number, line); }));
  return parser.Finish();
}

}  // namespace cairn::ngram
