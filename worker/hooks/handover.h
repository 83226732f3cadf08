// A job publishes a file by writing a line of events, and the worker copies the file a moment
// later. A process that is about to change the file in that moment waits for the copy.
#pragma once

namespace cairn::hooks {

void StartHandovers();

// Before `path` is written, replaced, moved or removed.
void AwaitHandover(int folder, const char* path);

}  // namespace cairn::hooks
