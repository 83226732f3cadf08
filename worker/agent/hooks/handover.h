// A job publishes a file by writing a line of events, and the worker copies the file a moment
// later. The job must not change the file in between, so it waits for the copy.
#pragma once

#include <string_view>

namespace cairn::hooks {

void StartHandovers();

// Before a file is opened for writing, replaced, moved or removed. This holds back a process that
// did not write the line itself, or did so through the C library's buffers.
void AwaitHandovers(int folder, const char* path);

// After any write, of these bytes.
void AwaitHandoverIn(std::string_view written);

// A shell's echo does not call write, but the shell puts its descriptors back straight afterwards.
void NoteOpenedForWriting(const char* path);
void AwaitRedirectedHandovers();

}  // namespace cairn::hooks
