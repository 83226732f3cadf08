#include "client/site/site.h"

#include <pwd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "client/experiment/document.h"
#include "client/experiment/encoding.h"
#include "client/site/notifications.h"

namespace cairn::site {
namespace {

using experiment::Document;
using experiment::Entry;
using experiment::Node;

constexpr int kFormat = 1;
constexpr double kLeastWorkingSeconds = 5;

const std::vector<std::string> kPoolKeys = {
    "partition", "account",       "time",     "sbatch",    "wrapper",    "setup",
    "cpu",       "mem",           "gpu",      "gpu_mem",   "gres",       "mem_per_cpu",
    "labels",    "grace",         "startup",  "idle",      "max_queued", "max_allocations",
    "scratch",   "scratch_limit", "clusters", "mem_option"};
const std::vector<std::string> kServerKeys = {"partition",  "account", "clusters", "time",
                                              "sbatch",     "setup",   "cpu",      "mem",
                                              "mem_option", "handover"};
constexpr std::array kMemoryOptions = {"mem", "mem-per-cpu", "mem-per-gpu", "none"};
constexpr std::string_view kClustersOption = "--clusters=";

// The options of sbatch that a user may not give, since the scaler must know what it asked for, and
// must find its jobs again.
constexpr std::array kOwnOptions = {"array",         "chdir",
                                    "cluster",       "cpus-per-gpu",
                                    "cpus-per-task", "error",
                                    "gres",          "gpus",
                                    "gpus-per-node", "gpus-per-socket",
                                    "gpus-per-task", "job-name",
                                    "mem",           "mem-per-cpu",
                                    "mem-per-gpu",   "nodes",
                                    "ntasks",        "ntasks-per-node",
                                    "output",        "test-only",
                                    "time",          "wait",
                                    "wrap"};

bool IsWord(std::string_view text) {
  return !text.empty() && text.size() <= 40 && std::ranges::all_of(text, [](unsigned char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-';
  });
}

// "~" and "~anna", as a shell reads them.
fs::path ExpandHome(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  const char* home = user.empty() ? std::getenv("HOME") : nullptr;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  if (!user.empty()) getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  if (found != nullptr) home = found->pw_dir;
  return home == nullptr ? path : home + path.substr(end);
}

class Reader {
 public:
  explicit Reader(const fs::path& path) : folder_(path.parent_path()), document_(path) {}

  absl::StatusOr<Site> Read(std::string text) {
    CAIRN_ASSIGN_OR_RETURN(const Node* root, document_.Parse(std::move(text)));
    const Node nothing = {.type = Node::Type::kMap};
    if (root == nullptr || root->is_null()) root = &nothing;
    CAIRN_RETURN_IF_ERROR(document_.CheckKeys(
        *root, "the file",
        {"format", "colleagues", "notify", "slurm", "scratch", "scratch_limit"}));
    if (const Node* format = root->Find("format");
        format && ParseInteger(format->text) != kFormat) {
      return document_.Error(format->line, "this cairn reads format ", kFormat, ", not ",
                             format->Describe());
    }
    Site site;
    if (const Node* colleagues = root->Find("colleagues")) {
      CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> paths, List("colleagues", *colleagues));
      for (const std::string& path : paths) site.colleagues.push_back(folder_ / ExpandHome(path));
    }
    CAIRN_ASSIGN_OR_RETURN(site.notifications, ParseNotifications(document_, root->Find("notify")));
    for (const char* key : {"scratch", "scratch_limit"}) {
      if (const Node* node = root->Find(key))
        CAIRN_RETURN_IF_ERROR(SetScratch(key, *node, site.scratch));
    }
    const Node* slurm = root->Find("slurm");
    CAIRN_ASSIGN_OR_RETURN(site.pools, ReadPools(slurm == nullptr ? nothing : *slurm));
    CAIRN_ASSIGN_OR_RETURN(site.server, ReadServerJob(slurm == nullptr ? nothing : *slurm));
    return site;
  }

 private:
  absl::StatusOr<std::vector<Pool>> ReadPools(const Node& slurm) {
    std::vector<std::string> keys = kPoolKeys;
    keys.insert(keys.end(), {"pools", "server"});
    CAIRN_RETURN_IF_ERROR(document_.CheckKeys(slurm, "slurm", keys));
    const Node* named = slurm.Find("pools");
    Pool common = {.name = "default", .gpu = named == nullptr ? Pool::kAnyNumber : 0};
    CAIRN_RETURN_IF_ERROR(Apply(slurm, common));
    if (named == nullptr) {
      CAIRN_RETURN_IF_ERROR(CheckTimes(common, slurm.line));
      return std::vector{common};
    }
    if (!named->is_map() || named->entries.empty()) {
      return document_.Error(named->line, "pools must be a map from names to settings");
    }
    std::vector<Pool> pools;
    for (const Entry& entry : named->entries) {
      if (!IsWord(entry.key)) {
        return document_.Error(entry.line, "name a pool with up to 40 letters, digits, _ and -");
      }
      Pool& pool = pools.emplace_back(common);
      pool.name = entry.key;
      if (!entry.value->is_null()) {
        CAIRN_RETURN_IF_ERROR(document_.CheckKeys(*entry.value, "pool " + pool.name, kPoolKeys));
        CAIRN_RETURN_IF_ERROR(Apply(*entry.value, pool));
      }
      CAIRN_RETURN_IF_ERROR(CheckTimes(pool, entry.line));
    }
    return pools;
  }

  absl::StatusOr<ServerJob> ReadServerJob(const Node& slurm) const {
    ServerJob server;
    Pool& pool = server.pool;
    CAIRN_RETURN_IF_ERROR(Apply(slurm, pool));
    // The `cpu` and `mem` that all pools share describe a whole node, which is far more than the
    // server needs.
    pool.cpu = 1;
    pool.memory_bytes = int64_t{4} << 30;
    const Node* handover = nullptr;
    if (const Node* own = slurm.Find("server"); own != nullptr && !own->is_null()) {
      CAIRN_RETURN_IF_ERROR(document_.CheckKeys(*own, "server", kServerKeys));
      CAIRN_RETURN_IF_ERROR(Apply(*own, pool));
      handover = own->Find("handover");
    }
    server.handover_seconds = pool.seconds / 4;
    if (handover == nullptr || handover->is_null()) return server;
    CAIRN_ASSIGN_OR_RETURN(server.handover_seconds, Amount("handover", *handover, ParseSeconds));
    if (pool.seconds >= server.handover_seconds + kLeastWorkingSeconds) return server;
    return document_.Error(handover->line, "a time of ", FormatSeconds(pool.seconds),
                           " leaves nothing before the handover; raise time or lower handover");
  }

  absl::Status CheckTimes(const Pool& pool, uint32_t line) const {
    if (pool.seconds >= pool.grace_seconds + kLeastWorkingSeconds) return absl::OkStatus();
    return document_.Error(line, "a time of ", FormatSeconds(pool.seconds),
                           " leaves nothing before the grace of ",
                           FormatSeconds(pool.grace_seconds), "; raise time or lower grace");
  }

  absl::Status Apply(const Node& settings, Pool& pool) const {
    for (const Entry& entry : settings.entries) {
      if (entry.value->is_null() || std::ranges::count(kPoolKeys, entry.key) == 0) continue;
      CAIRN_RETURN_IF_ERROR(Set(entry.key, *entry.value, pool));
    }
    return absl::OkStatus();
  }

  absl::Status Set(const std::string& key, const Node& node, Pool& pool) const {
    const auto into = [](auto& field, const auto& value) {
      if (value.ok()) field = *value;
      return value.status();
    };
    if (key.starts_with("scratch")) return SetScratch(key, node, pool.scratch);
    if (key == "partition") return into(pool.partition, Line(key, node));
    if (key == "account") return into(pool.account, Line(key, node));
    if (key == "gres") return into(pool.gres, Line(key, node));
    if (key == "clusters") return into(pool.clusters, Clusters(node));
    if (key == "mem_option") return into(pool.memory_option, ChosenMemoryOption(node));
    if (key == "sbatch") return SetSbatchOptions(node, pool);
    if (key == "wrapper") return into(pool.wrapper, Command(key, node));
    if (key == "setup") return into(pool.setup, Text(key, node));
    if (key == "labels") return into(pool.labels, Labels(node));
    if (key == "cpu") return into(pool.cpu, Count(key, node, 1));
    if (key == "gpu") return into(pool.gpu, Count(key, node, 0));
    if (key == "max_queued") return into(pool.max_queued, Count(key, node, 1));
    if (key == "max_allocations") return into(pool.max_allocations, Count(key, node, 0));
    if (key == "mem") return into(pool.memory_bytes, Amount(key, node, ParseBytes));
    if (key == "gpu_mem") return into(pool.gpu_memory_bytes, Amount(key, node, ParseBytes));
    if (key == "mem_per_cpu") return into(pool.memory_bytes_per_cpu, Amount(key, node, ParseBytes));
    if (key == "grace") return into(pool.grace_seconds, Amount(key, node, ParseSeconds));
    if (key == "idle") return into(pool.idle_seconds, Amount(key, node, ParseSeconds));
    if (key == "startup") return into(pool.startup_seconds, Amount(key, node, ParseSeconds));
    CAIRN_ASSIGN_OR_RETURN(const double seconds, Amount(key, node, ParseTimeLimit));
    pool.seconds = std::ceil(seconds / 60) * 60;  // As Slurm does.
    return absl::OkStatus();
  }

  absl::Status SetScratch(const std::string& key, const Node& node, Scratch& scratch) const {
    if (key == "scratch_limit") {
      CAIRN_ASSIGN_OR_RETURN(scratch.limit_bytes, Amount(key, node, ParseBytes));
      return absl::OkStatus();
    }
    CAIRN_ASSIGN_OR_RETURN(scratch.path, Line(key, node));
    if (scratch.path == "none" || scratch.path.find_first_of("/$") == 0) return absl::OkStatus();
    return document_.Error(node.line, "scratch must be an absolute path on each node, or none");
  }

  // Takes any duration, and also Slurm's DAYS-H:MM:SS.
  static absl::StatusOr<double> ParseTimeLimit(std::string_view text) {
    const size_t dash = text.find('-');
    const int64_t days = dash == text.npos ? -1 : ParseInteger(text.substr(0, dash)).value_or(-1);
    if (days < 0 || std::ranges::count(text, ':') != 2) return ParseSeconds(text);
    CAIRN_ASSIGN_OR_RETURN(const double rest, ParseSeconds(text.substr(dash + 1)));
    return static_cast<double>(days) * 86400 + rest;
  }

  absl::StatusOr<std::string> Text(const std::string& key, const Node& node) const {
    if (node.is_scalar() && node.text.find('\0') == std::string::npos) return node.text;
    return document_.Error(node.line, key, " must be text, not ", node.Describe());
  }

  absl::StatusOr<std::string> Line(const std::string& key, const Node& node) const {
    CAIRN_ASSIGN_OR_RETURN(std::string text, Text(key, node));
    if (!text.empty() && text.find_first_of("\r\n") == std::string::npos) return text;
    return document_.Error(node.line, key, " must be one line of text");
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& key, const Node& node) const {
    std::vector<std::string> items;
    for (const Entry& entry : node.AsItems()) {
      CAIRN_ASSIGN_OR_RETURN(items.emplace_back(), Line(key, *entry.value));
    }
    return items;
  }

  absl::StatusOr<std::vector<std::string>> Labels(const Node& node) const {
    CAIRN_ASSIGN_OR_RETURN(std::vector<std::string> labels, List("labels", node));
    for (const std::string& label : labels) {
      if (label.find(',') == std::string::npos) continue;
      return document_.Error(node.line, "give labels as a list, as in [", label, "]");
    }
    return labels;
  }

  absl::StatusOr<std::vector<std::string>> Command(const std::string& key, const Node& node) const {
    if (!node.is_scalar()) return List(key, node);
    if (node.text.find_first_of("'\"\\$~") != std::string::npos) {
      return document_.Error(node.line, "no shell reads ", key,
                             "; give it as a list of words, and write paths out");
    }
    return std::vector<std::string>(
        absl::StrSplit(node.text, absl::ByAsciiWhitespace(), absl::SkipEmpty()));
  }

  absl::StatusOr<std::vector<std::string>> Clusters(const Node& node) const {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> items, List("clusters", node));
    return ClusterNames(absl::StrJoin(items, ","), node.line);
  }

  // Slurm keeps these names in lower case.
  absl::StatusOr<std::vector<std::string>> ClusterNames(std::string_view text,
                                                        uint32_t line) const {
    std::vector<std::string> names;
    for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
      const std::string& name =
          names.emplace_back(absl::AsciiStrToLower(absl::StripAsciiWhitespace(item)));
      if (name != "all" && IsWord(absl::StrReplaceAll(name, {{".", "_"}}))) continue;
      return document_.Error(line, "clusters: give each cluster's name, as `sacctmgr list ",
                             "clusters` has it, and not '", item, "'");
    }
    return names;
  }

  absl::StatusOr<MemoryOption> ChosenMemoryOption(const Node& node) const {
    CAIRN_ASSIGN_OR_RETURN(const std::string text, Line("mem_option", node));
    const auto found = std::ranges::find(kMemoryOptions, absl::StripPrefix(text, "--"));
    if (found != kMemoryOptions.end()) {
      return static_cast<MemoryOption>(found - kMemoryOptions.begin());
    }
    return document_.Error(node.line, "mem_option is one of ", absl::StrJoin(kMemoryOptions, ", "),
                           ", and not '", text, "'");
  }

  absl::Status SetSbatchOptions(const Node& node, Pool& pool) const {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> options, Command("sbatch", node));
    pool.sbatch.clear();
    for (const std::string& option : options) {
      // This one is kept apart, since squeue and scancel need it too.
      if (option.starts_with(kClustersOption)) {
        CAIRN_ASSIGN_OR_RETURN(pool.clusters,
                               ClusterNames(option.substr(kClustersOption.size()), node.line));
        continue;
      }
      const std::string name = option.substr(0, option.find('='));
      if (!name.starts_with("--") || !IsWord(name.substr(2))) {
        return document_.Error(node.line, "write each option of sbatch as --NAME or --NAME=VALUE, ",
                               "not '", option, "'");
      }
      if (std::ranges::count(kOwnOptions, name.substr(2)) > 0) {
        return document_.Error(node.line, name,
                               " is the scaler's to choose; it follows jobs' needs ",
                               "and the keys time, cpu, mem, mem_option, gpu, gres and clusters");
      }
      pool.sbatch.push_back(option);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<uint32_t> Count(const std::string& key, const Node& node, int least) const {
    const int64_t count = node.is_scalar() ? ParseInteger(node.text).value_or(-1) : -1;
    if (count >= least && count <= 100'000) return static_cast<uint32_t>(count);
    return document_.Error(node.line, key, " must be a whole number from ", least,
                           " to 100000, not ", node.Describe());
  }

  template <typename Number>
  absl::StatusOr<Number> Amount(const std::string& key, const Node& node,
                                absl::StatusOr<Number> (*parse)(std::string_view)) const {
    constexpr Number kMost = std::is_integral_v<Number> ? 1e14 : 3e8;  // 100 TB; ten years.
    CAIRN_ASSIGN_OR_RETURN(const std::string text, Text(key, node));
    absl::StatusOr<Number> amount = parse(text);
    if (!amount.ok()) return document_.Error(node.line, key, ": ", amount.status().message());
    if (*amount > 0 && *amount <= kMost) return amount;
    return document_.Error(node.line, key, *amount > 0 ? " is too large" : " must be above 0");
  }

  const fs::path folder_;
  Document document_;
};

}  // namespace

std::string_view NameOf(MemoryOption option) { return kMemoryOptions[static_cast<size_t>(option)]; }

absl::StatusOr<Site> ParseSite(std::string bytes, const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(std::string text, experiment::DecodeText(std::move(bytes), path.native()));
  return Reader(path).Read(std::move(text));
}

absl::StatusOr<Site> ReadSite(const Workspace& workspace) {
  absl::StatusOr<std::string> bytes = ReadFile(workspace.site_file());
  if (!bytes.ok() && !absl::IsNotFound(bytes.status())) return bytes.status();
  return ParseSite(std::move(bytes).value_or(""), workspace.site_file());
}

absl::StatusOr<std::vector<fs::path>> ReadColleagues(const Workspace& workspace) {
  CAIRN_ASSIGN_OR_RETURN(Site site, ReadSite(workspace));
  return std::move(site.colleagues);
}

absl::StatusOr<notify::Settings> ReadNotifications(const Workspace& workspace) {
  CAIRN_ASSIGN_OR_RETURN(Site site, ReadSite(workspace));
  return std::move(site.notifications);
}

}  // namespace cairn::site
