#include "deploy/slurm/batch_script.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "deploy/slurm/commands.h"
#include "proto/workspace/endpoint.h"
#include "storage/files/digest.h"
#include "worker/agent/cluster/script_variables.h"

namespace cairn::slurm {
namespace {

using site::MemoryOption;

bool IsPlain(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-+=.,:/%@").find(c) != std::string::npos;
  });
}

// A plain word stays bare, so that the script is easy to read.
std::string ForShell(const std::string& word) { return IsPlain(word) ? word : SingleQuoted(word); }

// sbatch has quoting rules of its own, and expands nothing.
std::string Directive(const std::string& option) {
  if (IsPlain(option)) return "#SBATCH " + option + "\n";
  const size_t value = option.find('=') + 1;
  return absl::StrCat("#SBATCH ", option.substr(0, value), "\"",
                      absl::StrReplaceAll(option.substr(value), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"\n");
}

// Empty if memory is not to be asked for.
std::string AskForMemory(const Batch& batch, MemoryOption option) {
  const uint32_t parts = option == MemoryOption::kPerCpu   ? batch.cpu
                         : option == MemoryOption::kPerGpu ? batch.gpu
                         : option == MemoryOption::kNone   ? 0
                                                           : 1;
  if (parts == 0) return "";
  // Rounded down, since the whole may be all that a node has.
  return absl::StrCat("--", site::NameOf(option), "=",
                      std::max<int64_t>(batch.mebibytes / parts, 1), "M");
}

std::vector<std::string> Options(const Origin& origin, const site::Pool& pool, const Batch& batch,
                                 MemoryOption memory_option) {
  const auto minutes = static_cast<int64_t>(std::ceil(batch.seconds / 60));
  const std::string folder = origin.log_folder();
  std::vector<std::string> options = {
      absl::StrCat("--job-name=", origin.name_prefix, pool.clusters.empty() ? "" : kOnNamedCluster,
                   batch.name),
      absl::StrCat("--nodes=", batch.nodes),
      "--ntasks-per-node=1",
      absl::StrCat("--cpus-per-task=", batch.cpu),
      absl::StrFormat("--time=%d:%02d:00", minutes / 60, minutes % 60),
      "--chdir=" + folder,
      "--output=" + absl::StrReplaceAll(folder, {{"%", "%%"}}) + "/%j.log",
      "--open-mode=append",  // Two clusters may give out the same number.
      "--no-requeue"};       // By then the work may call for another size, or for none.
  if (std::string memory = AskForMemory(batch, memory_option); !memory.empty()) {
    options.push_back(std::move(memory));
  }
  if (batch.gpu > 0) options.push_back(absl::StrCat("--gres=", pool.gres, ":", batch.gpu));
  if (!pool.partition.empty()) options.push_back("--partition=" + pool.partition);
  if (!pool.account.empty()) options.push_back("--account=" + pool.account);
  if (!pool.clusters.empty()) {
    options.push_back("--clusters=" + absl::StrJoin(pool.clusters, ","));
  }
  options.insert(options.end(), pool.sbatch.begin(), pool.sbatch.end());
  if (!batch.after.empty()) options.push_back("--dependency=afterany:" + batch.after);
  return options;
}

std::string Words(const std::vector<std::string>& words) {
  return absl::StrJoin(words, " ",
                       [](std::string* text, const std::string& word) { *text += ForShell(word); });
}

// Notes the job's id, as `Commands` spells it, and its end, before the user's lines can change
// them.
std::string Preamble(const site::Pool& pool, double seconds) {
  const bool is_named = !pool.clusters.empty();
  std::string text =
      absl::StrCat("readonly cairn_id=$SLURM_JOB_ID", is_named ? "@$SLURM_CLUSTER_NAME" : "", R"sh(
# Slurm sets this itself from version 23.02 on.
end=${SLURM_JOB_END_TIME:-$(SLURM_TIME_FORMAT=%s squeue )sh",
                   is_named ? R"(--clusters="$SLURM_CLUSTER_NAME" )" : "",
                   R"sh(--noheader --jobs="$SLURM_JOB_ID" --format=%e | tail -n 1)}
[[ $end =~ ^[0-9]+$ ]] || end=$(($(date +%s) - SECONDS + )sh",
                   std::llround(seconds), "))\nreadonly cairn_end=$end\n");
  if (!pool.setup.empty()) {
    absl::StrAppend(&text, "\nset -e\n", absl::StripTrailingAsciiWhitespace(pool.setup),
                    "\nset +eu\n");
  }
  return text + "\n";
}

// They are set inside the wrapper, which may clear the environment.
std::string WithVariables(const Origin& origin) {
  return absl::StrCat("/usr/bin/env CAIRN_HOME=", ForShell(origin.workspace), " \\\n  ",
                      R"(SLURM_JOB_ID="$SLURM_JOB_ID" SLURM_JOB_END_TIME="$cairn_end" )",
                      worker::kAllocationVariable, R"(="$cairn_id")", " \\\n  ");
}

std::string WorkerCommand(const Origin& origin, const site::Pool& pool, const Shape& shape) {
  std::vector<std::string> words = {origin.program, "worker", absl::StrCat("--cpus=", shape.cpu),
                                    absl::StrFormat("--idle=%.10gs", pool.idle_seconds),
                                    absl::StrFormat("--grace=%.10gs", pool.grace_seconds)};
  if (shape.gpu == 0) words.emplace_back("--gpus=none");
  for (const std::string& label : pool.labels) words.push_back("--label=" + label);
  if (!pool.scratch.path.empty()) words.push_back("--scratch=" + pool.scratch.path);
  if (pool.scratch.limit_bytes > 0)
    words.push_back(absl::StrCat("--scratch-limit=", pool.scratch.limit_bytes, "B"));
  return absl::StrCat(
      pool.wrapper.empty() ? "" : Words(pool.wrapper) + " \\\n  ", WithVariables(origin),
      R"sh($(env | grep -E '^SLURM_(MEM_PER_(NODE|CPU|GPU)|CPUS_PER_TASK)=[0-9]+$') )sh", "\\\n  ",
      worker::kAskedMebibytesVariable, "=", shape.mebibytes, " ", worker::kMemoryRulesVariable,
      R"(="$rules")", " \\\n  ", Words(words));
}

constexpr char kFindMemoryRules[] = R"sh(# How this site enforces its limits of memory.
rules=$(scontrol show config 2>/dev/null |
  grep -oiE 'OverMemoryKill|MemLimitEnforce *= *yes|UsePss|NoShare' | xargs)
)sh";

// Even one worker runs as a step. Slurm's notice of preemption goes to steps alone, and a job's own
// step that saved and left at that notice would otherwise pass for finished.
constexpr char kThroughSrun[] = R"sh(
# The workers' step leaves room for jobs' own steps, and outlives a job that runs out of memory.
export SLURM_OVERLAP=1 SLURM_OOM_KILL_STEP=0
# srun answers SIGTERM by killing its tasks. So it runs where a signal to this script, its group or
# its descendants does not reach it, and such a signal is passed on to the workers instead.
trap 'scancel --signal=TERM "$SLURM_JOB_ID"' TERM INT HUP
# One worker may give up, as on finding no server, while the others still have jobs.
exec 3< <(setsid --fork bash -c '"$@" >&2; echo $?' - \
  srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --mpi=none --export=ALL --kill-on-bad-exit=0 --wait=0 "${worker[@]}")
until read -r -u 3 status || (($? < 128)); do :; done
exit "${status:-1}"
)sh";

}  // namespace

fs::path Origin::log(const std::string& id) const { return log_folder() / (NumberOf(id) + ".log"); }

absl::StatusOr<Origin> OriginOf(const Workspace& workspace) {
  if (workspace.root().native().find_first_of("\\\r\n") != std::string::npos) {
    return Invalid(
        "Slurm cannot write to a folder with a backslash or a line break in its path, "
        "such as ",
        workspace.root().native(), "; move the workspace");
  }
  CAIRN_ASSIGN_OR_RETURN(const std::string identity, ReadSecret(workspace.identity_file()));
  // A copy of a workspace has the same identity.
  const std::string tag = DigestOf(identity + workspace.root().native()).substr(0, 8);
  return Origin{workspace.root(), ProgramFolder() / "cairn", absl::StrCat("cairn-", tag, "-")};
}

Batch WorkersBatch(const Origin& origin, const site::Pool& pool, const Shape& shape) {
  int64_t mebibytes = shape.mebibytes + worker::kWorkersOwnMebibytes;
  if (pool.memory_bytes > 0) mebibytes = std::min(mebibytes, pool.memory_bytes >> 20);
  return {.name = shape.Name(),
          .nodes = shape.nodes,
          .cpu = shape.cpu,
          .gpu = shape.gpu,
          .mebibytes = mebibytes,
          .seconds = pool.seconds,
          .body = absl::StrCat(Preamble(pool, pool.seconds), kFindMemoryRules, "worker=(",
                               WorkerCommand(origin, pool, shape), ")\n", kThroughSrun)};
}

Batch ServerBatch(const Origin& origin, const site::Pool& pool,
                  const std::vector<std::string>& arguments) {
  return {.name = kServerJobName,
          .cpu = pool.cpu,
          .mebibytes = pool.memory_bytes >> 20,
          .seconds = pool.seconds,
          .body = absl::StrCat(Preamble(pool, pool.seconds), "exec ", WithVariables(origin),
                               ForShell(origin.program), " server ", Words(arguments), "\n")};
}

std::string BatchScript(const Origin& origin, const site::Pool& pool, const Batch& batch,
                        MemoryOption memory_option) {
  std::string script = "#!/bin/bash\n";
  for (const std::string& option : Options(origin, pool, batch, memory_option)) {
    script += Directive(option);
  }
  return absl::StrCat(script, "\n", batch.body);
}

}  // namespace cairn::slurm
