// What a worker and the library that it preloads into its jobs agree on. Both come from one build.
#pragma once

#include <cstdint>

namespace cairn::hooks {

// Both lie in lib/cairn.
inline constexpr char kLibraryName[] = "libcairn_hooks.so";
inline constexpr char kShellPreludeName[] = "strict.sh";

// Names the file to which each process appends TraceRecords.
inline constexpr char kTraceVariable[] = "CAIRN_TRACE";
// Names the file whose size says how many bytes of $CAIRN_EVENTS the worker has dealt with.
inline constexpr char kTakenVariable[] = "CAIRN_TAKEN";
// The worker's process id.
inline constexpr char kWorkerVariable[] = "CAIRN_WORKER_PID";
// Names the table of StagedFiles, if the job has one.
inline constexpr char kStagedVariable[] = "CAIRN_STAGED";
// If set, it names a file that a job's `srun` creates, and that the worker gives a size once the
// step may start. The name ends in a dot, the number of the Slurm job, and kStepMarkEnding.
inline constexpr char kStepMarkVariable[] = "CAIRN_STEP_MARK";
inline constexpr char kStepMarkEnding[] = ".srun";
// A line of events that has one of these may hand a file over. The worker confirms each such line.
inline constexpr const char* kHandoverWords[] = {"\"publish\"", "\"resume\""};

// A job that reads more files of settings than this is reading a corpus.
inline constexpr int kMostSettingsFiles = 200;

// Followed by the file's absolute path. With kPython, fields that each end in a NUL take its place:
// the interpreter, its version, a folder, and names of packages' records in that folder.
struct TraceRecord {
  enum class Use : uint32_t { kCode, kSettings, kWritten, kPython };

  Use use = Use::kCode;
  uint32_t path_size = 0;
  // What the file was when it was used. All are 0 if that is not known.
  int64_t size = 0;
  int64_t modified_ns = 0;
  uint64_t inode = 0;
  uint64_t device = 0;
};

// A file that has a copy on the node's own disk. The table has their count as a uint64_t, then
// these in the order of ComesBefore, and then the paths of the copies' folders, each ending in a
// NUL.
struct StagedFile {
  // Of the original, which is thus known by whatever path it is opened.
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;
  int64_t copy_changed_ns = 0;
  uint32_t folder_offset = 0;
  uint32_t number = 0;  // The copy's name in its folder.
};

inline bool ComesBefore(const StagedFile& a, const StagedFile& b) {
  return a.device != b.device ? a.device < b.device : a.inode < b.inode;
}

}  // namespace cairn::hooks
