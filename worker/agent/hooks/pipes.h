// In `sort big | head -1`, sort is ended because head has had enough. That is no failure, but
// bash's pipefail cannot tell it from one. So the shell of a `run` string is told that such a
// writer succeeded.
#pragma once

#include <sys/types.h>

namespace cairn::hooks {

// Does nothing unless `argv`, which may be null, is that of such a shell.
void StartPipes(char** argv);

// These three are called in the shell and its forks.
void NoteStandardOutput(int descriptor);
void NoteStageProgram(const char* path);
void ForgiveBrokenPipe(pid_t child, int& status);

// Python ignores SIGPIPE and fails with an exception instead. If the process goes on to fail, it
// gives the exit status that a shell gives for the signal.
void NoteBrokenOutput();

}  // namespace cairn::hooks
