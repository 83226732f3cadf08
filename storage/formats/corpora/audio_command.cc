#include "storage/formats/corpora/audio_command.h"

#include <algorithm>
#include <deque>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"

namespace cairn::formats {
namespace {

using Words = std::deque<std::string>;

constexpr std::string_view kLosslessTypes = "wav .wav wave rif flac sph nist sox aif aiff au";
constexpr std::string_view kLossyTypes = "mp3 ogg vorbis opus";
constexpr std::string_view kPipeNames = "- /dev/stdin /dev/stdout pipe: pipe:0 pipe:1";

bool IsOneOf(std::string_view word, std::string_view words) {
  const auto all = absl::StrSplit(words, ' ');
  return std::find(all.begin(), all.end(), word) != all.end();
}

template <typename... Parts>
absl::Status NotReproduced(const Parts&... what) {
  return Invalid("cairn runs no commands, and does not reproduce ", what...,
                 "; store what the command gives, and list that file");
}

// The words of each program, as a shell would split them.
absl::StatusOr<std::vector<Words>> SplitPipeline(std::string_view command) {
  std::vector<Words> programs(1);
  bool in_word = false;
  char quote = 0;
  const auto word = [&]() -> std::string& {
    if (!std::exchange(in_word, true)) programs.back().emplace_back();
    return programs.back().back();
  };
  for (size_t i = 0; i < command.size(); ++i) {
    const char c = command[i];
    if (quote != 0) {
      if (c == quote) {
        quote = 0;
      } else {
        word() += c;
      }
    } else if (c == '\'' || c == '"') {
      quote = c;
      word();
    } else if (c == '\\' && i + 1 < command.size()) {
      word() += command[++i];
    } else if (c == '|' || absl::ascii_isspace(c)) {
      in_word = false;
      if (c == '|') programs.emplace_back();
    } else if (absl::StrContains(";&<>()`", c)) {
      return NotReproduced("the shell's '", command.substr(i, 1), "'");
    } else {
      word() += c;
    }
  }
  if (programs.size() > 1 && programs.back().empty()) programs.pop_back();
  if (quote != 0 || std::ranges::any_of(programs, [](const Words& it) { return it.empty(); }))
    return Invalid("the command is incomplete");
  return programs;
}

// Seconds, or [HOURS:]MINUTES:SECONDS.
std::optional<double> ParseClock(std::string_view text) {
  double seconds = 0;
  for (const std::string_view part : absl::StrSplit(text, ':')) {
    const std::optional<double> number = ParseFloat(part);
    if (!number || part.starts_with('-')) return std::nullopt;
    seconds = 60 * seconds + *number;
  }
  return seconds <= 1e9 ? std::optional(seconds) : std::nullopt;
}

// Follows the audio through the programs of a pipeline.
class Pipeline {
 public:
  const AudioCommand& result() const { return command_; }

  absl::Status Add(Words words) {
    words_ = std::move(words);
    program_ = Take();
    program_.erase(0, program_.rfind('/') + 1);
    inputs_.clear();
    CAIRN_RETURN_IF_ERROR(ReadArguments());
    if (inputs_.size() > 1) return NotReproduced("`", program_, "` with several files");
    const bool reads_pipe = inputs_.empty() || IsOneOf(inputs_[0], kPipeNames);
    if (reads_pipe == command_.file.empty()) {
      return NotReproduced("`", program_, "` that reads ",
                           reads_pipe ? "no file" : "a file after another program");
    }
    if (!reads_pipe) command_.file = inputs_[0];
    return absl::OkStatus();
  }

 private:
  struct Option {
    std::string name;
    std::string value;
  };

  absl::Status ReadArguments() {
    if (program_ == "cat") return ReadCat();
    if (program_ == "flac") return ReadFlac();
    if (program_ == "sph2pipe") return ReadSph2pipe();
    if (program_ == "sox") return ReadSox();
    if (program_ == "ffmpeg") return ReadFfmpeg();
    return NotReproduced("`", program_, "` (it knows flac, sph2pipe, sox, ffmpeg and cat)");
  }

  std::string Take() {
    if (words_.empty()) return "";
    std::string word = std::move(words_.front());
    words_.pop_front();
    return word;
  }

  bool AtOption() const { return words_[0].size() > 1 && words_[0][0] == '-'; }

  // As "-b 16", "-b16", "--bits 16" or "--bits=16", unless it is among `flags`.
  Option TakeOption(std::string_view flags) {
    const std::string word = Take();
    if (IsOneOf(word, flags)) return {word, ""};
    const bool is_long = word.starts_with("--");
    const size_t size = is_long ? std::min(word.find('='), word.size()) : 2;
    return {word.substr(0, size), size < word.size() ? word.substr(size + is_long) : Take()};
  }

  absl::Status Refuse(const Option& option) const {
    return NotReproduced("`", option.name, option.value.empty() ? "" : " ", option.value, "` of ",
                         program_);
  }

  // Mix and Trim apply one step to the command, and return false if cairn cannot reproduce it.
  // Channels count from 0, and an empty list stands for all.
  bool Mix(std::vector<int> channels) {
    if (command_.channels) return channels.empty() || channels == std::vector{0};
    command_.channels = std::move(channels);
    return true;
  }

  bool Trim(std::optional<double> start, std::optional<double> end, bool has_end) {
    if (!start || (has_end && end <= start)) return false;
    if (has_end) command_.end = std::min(command_.start + *end, command_.end.value_or(1e18));
    command_.start += *start;
    return true;
  }

  // For a list such as "1,2", whose first channel has the number `first`.
  bool MixListed(std::string_view list, int first) {
    std::vector<int> channels;
    for (const std::string_view number : absl::StrSplit(list, ',')) {
      const int64_t channel = ParseInteger(number).value_or(-1);
      if (channel < first || channel > 65535) return false;
      channels.push_back(static_cast<int>(channel - first));
    }
    return Mix(std::move(channels));
  }

  absl::Status ReadCat() {
    while (!words_.empty()) {
      if (AtOption()) return Refuse({Take()});
      inputs_.push_back(Take());
    }
    return absl::OkStatus();
  }

  absl::Status ReadFlac() {
    while (!words_.empty()) {
      if (!AtOption()) {
        inputs_.push_back(Take());
      } else if (const std::string word = Take();
                 word.find_first_not_of("cdsf", 1) != std::string::npos &&
                 !IsOneOf(word, "--decode --stdout --silent --totally-silent --force")) {
        return Refuse({word});
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadSph2pipe() {
    while (!words_.empty()) {
      if (!AtOption()) {
        inputs_.push_back(Take());
        continue;
      }
      const Option option = TakeOption("-p -u -a");
      const auto& [name, value] = option;
      bool is_known = name == "-p" || (name == "-f" && IsOneOf(value, kLosslessTypes));
      if (name == "-c") is_known = MixListed(value, 1);
      if (name == "-t") {
        const std::pair<std::string_view, std::string_view> span =
            absl::StrSplit(value, absl::MaxSplits(':', 1));
        is_known = Trim(span.first.empty() ? 0 : ParseClock(span.first), ParseClock(span.second),
                        !span.second.empty());
      }
      if (!is_known) return Refuse(option);
    }
    return absl::OkStatus();
  }

  // Options before the input would override its header.
  static bool IsHarmlessToSox(const Option& option, bool is_of_input) {
    const auto& [name, value] = option;
    if (IsOneOf(name, "-t --type"))
      return IsOneOf(value, kLosslessTypes) || (is_of_input && IsOneOf(value, kLossyTypes));
    if (is_of_input) return false;
    if (IsOneOf(name, "-b --bits")) return IsOneOf(value, "16 24 32");
    if (IsOneOf(name, "-e --encoding")) return value.starts_with("si") || value.starts_with("fl");
    return IsOneOf(name, "-r --rate") || (IsOneOf(name, "-c --channels") && value == "1");
  }

  absl::Status ReadSox() {
    constexpr std::string_view kFlags =
        "-q -D -R -G -L -s -2 -V -V0 -V1 -V2 -V3 --no-dither --no-show-progress --ignore-length";
    if (std::ranges::any_of(words_, [](const auto& word) { return IsOneOf(word, "-n --null"); }))
      return NotReproduced("audio that sox makes from no file (`--null`)");
    bool mixes = false;
    for (bool has_output = false; !has_output;) {
      if (words_.empty()) return NotReproduced("`sox` that does not write to its pipe");
      if (!AtOption() || IsOneOf(words_[0], "-p --sox-pipe")) {
        if (AtOption()) words_[0] = "-";
        const std::string file = Take();
        has_output = !inputs_.empty() && IsOneOf(file, kPipeNames);
        if (!has_output) inputs_.push_back(file);
      } else if (IsOneOf(words_[0], "-m -M -T")) {
        return Refuse({Take()});
      } else if (const Option option = TakeOption(kFlags); !IsOneOf(option.name, kFlags)) {
        if (!IsHarmlessToSox(option, inputs_.empty())) return Refuse(option);
        mixes = mixes || IsOneOf(option.name, "-c --channels");
      }
    }
    while (!words_.empty()) CAIRN_RETURN_IF_ERROR(ReadSoxEffect());
    if (mixes) Mix({});
    return absl::OkStatus();
  }

  absl::Status ReadSoxEffect() {
    const std::string effect = Take();
    std::vector<std::string> values;
    while (!words_.empty() && !absl::ascii_isalpha(words_[0][0])) values.push_back(Take());
    bool is_known = effect == "rate";
    if (values.size() == 1 && effect == "channels") is_known = values[0] == "1" && Mix({});
    if (values.size() == 1 && effect == "remix")
      is_known = values[0] == "-" ? Mix({}) : MixListed(values[0], 1);
    if (effect == "trim" && (values.size() == 1 || values.size() == 2)) {
      const std::optional<double> start = ParseClock(values[0]);
      std::optional<double> end = ParseClock(absl::StripPrefix(values.back(), "="));
      if (start && end && !values.back().starts_with('=')) *end += *start;
      is_known = Trim(start, end, values.size() == 2);
    }
    if (is_known) return absl::OkStatus();
    return NotReproduced("the effect `", effect, "` of sox",
                         effect == "speed" ? " (a training has `speed_perturbation`)" : "");
  }

  bool ReadFfmpegOption(const Option& option) {
    const auto& [name, value] = option;
    if (IsOneOf(name, "-v -loglevel -threads")) return true;
    if (name == "-f")
      return IsOneOf(value, kLosslessTypes) || (inputs_.empty() && IsOneOf(value, kLossyTypes));
    if (inputs_.empty()) return false;
    if (IsOneOf(name, "-acodec -c:a -codec:a"))
      return IsOneOf(value, "pcm_s16le pcm_s24le pcm_s32le pcm_f32le flac");
    if (name == "-ac") return value == "1";
    std::string_view channel = value;
    if ((name == "-map_channel" && absl::ConsumePrefix(&channel, "0.0.")) ||
        (IsOneOf(name, "-af -filter:a") && (absl::ConsumePrefix(&channel, "pan=mono|c0=c") ||
                                            absl::ConsumePrefix(&channel, "pan=1c|c0=c")))) {
      return !command_.channels && MixListed(channel, 0);
    }
    return IsOneOf(name, "-ar -ab -b:a");
  }

  // A span may be given for the input, and another for the output.
  absl::Status TrimAsFfmpeg(std::map<std::string, double> times) {
    const double start = times["-ss"];
    const bool has_end = times.contains("-t") || times.contains("-to");
    if (Trim(start, times.contains("-t") ? start + times["-t"] : times["-to"], has_end))
      return absl::OkStatus();
    return Invalid("the span that ffmpeg is given does not end after its start");
  }

  absl::Status ReadFfmpeg() {
    std::map<std::string, double> times;
    bool mixes = false;
    while (!words_.empty()) {
      const std::string name = Take();
      if (IsOneOf(name, "-y -nostdin -nostats -hide_banner -vn -bitexact") ||
          IsOneOf(name, kPipeNames)) {
        continue;
      }
      if (!name.starts_with('-')) return NotReproduced("`ffmpeg` that writes to ", name);
      const Option option{name, Take()};
      if (name == "-i") {
        inputs_.push_back(option.value);
        CAIRN_RETURN_IF_ERROR(TrimAsFfmpeg(std::exchange(times, {})));
      } else if (IsOneOf(name, "-ss -t -to") && ParseClock(option.value)) {
        times[name] = *ParseClock(option.value);
      } else if (!ReadFfmpegOption(option)) {
        return Refuse(option);
      }
      mixes = mixes || name == "-ac";
    }
    if (mixes) Mix({});
    return TrimAsFfmpeg(times);
  }

  AudioCommand command_;
  // Of the program that is being read.
  std::string program_;
  Words words_;
  std::vector<std::string> inputs_;
};

}  // namespace

absl::Status AudioCommand::Apply(Excerpt& excerpt) const {
  if (channels) {
    const auto is_absent = [](int channel) { return channel > 0; };
    if (!excerpt.mono_has_any_channel && std::ranges::any_of(excerpt.channels, is_absent))
      return Invalid("a further channel is asked for, but the command gives only one");
    excerpt.channels = *channels;
    excerpt.mono_has_any_channel = false;
    excerpt.doubts.clear();
  }
  if (start > 0) excerpt.start = {.seconds = start + (excerpt.start ? excerpt.start->seconds : 0)};
  if (excerpt.end) excerpt.end->seconds += start;
  if (end && (!excerpt.end || excerpt.end->seconds > *end)) excerpt.end = {.seconds = *end};
  return absl::OkStatus();
}

absl::StatusOr<AudioCommand> ParseAudioCommand(std::string_view command) {
  CAIRN_ASSIGN_OR_RETURN(
      std::vector<Words> programs,
      SplitPipeline(absl::StrReplaceAll(command, {{" 2>/dev/null", ""}, {" 2> /dev/null", ""}})));
  Pipeline pipeline;
  for (Words& words : programs) CAIRN_RETURN_IF_ERROR(pipeline.Add(std::move(words)));
  return pipeline.result();
}

}  // namespace cairn::formats
