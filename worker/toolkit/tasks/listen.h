// The audio of one utterance, for the dashboard. A process of its own decodes it, so that `cairn`
// loads no audio library and a damaged recording cannot end the server.
#pragma once

namespace cairn::tasks {

// For `cairn-task --wav CORPUS ID`: prints that utterance as a WAV file, and returns the status to
// exit with.
int PrintWav(const char* corpus, const char* id);

}  // namespace cairn::tasks
