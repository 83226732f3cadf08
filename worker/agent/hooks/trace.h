// Tells the worker which files of code and of settings a process uses (docs/writing/ids.md). The
// worker decides which of them are the user's own; only what plainly is not is left out here.
#pragma once

#include <cstdint>
#include <string_view>

namespace cairn::hooks {

// `argv` may be null.
void StartTrace(char** argv);
void FinishTrace();
const char* TraceFile();  // Empty if nothing is traced.

// Each of these four may append a TraceRecord. A `folder` is a descriptor, as for openat.
void NoteProgram(const char* path);
void NoteOpened(int folder, const char* path, int descriptor);
void NoteWritten(int folder, const char* path);
void AppendPython(std::string_view fields);

// A shell opens files to source them, and for redirections. Only the latter are duplicated before
// they are closed.
void NoteDuplicated(int descriptor);
void NoteClosing(int descriptor);

// Python trusts its bytecode if the source has the same size and the same second, so it misses a
// quick edit. Such bytecode must seem not to be there.
bool IsOutdatedBytecode(int folder, const char* path);

}  // namespace cairn::hooks
