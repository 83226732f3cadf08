// libFuzzer's entry for the readers of corpora. Its seeds are in corpora-seeds.
#include <unistd.h>

#include <cstdlib>

#include "storage/formats/corpora/audio_command.h"
#include "storage/formats/corpora/manifest.h"

namespace cairn::formats {
namespace {

// The files that the readers take, with a counterpart beside each that has one.
struct Scratch {
  Scratch() {
    fs::create_directories(folder);
    Put("recordings.jsonl", R"({"id": "r", "sampling_rate": 8000, "sources": )"
                            R"([{"type": "file", "channels": [0, 1], "source": "a.wav"}]})");
    Put("a.fileids", "s/u\ns/v\n");
  }
  ~Scratch() { RemoveAll(folder).IgnoreError(); }

  fs::path Put(const char* name, std::string_view bytes) const {
    fs::remove(folder / name);  // Overwriting would wait for the disk.
    if (!WriteFile(folder / name, bytes).ok()) std::abort();
    return folder / name;
  }

  const fs::path folder = fs::temp_directory_path() / ("corpora-" + std::to_string(getpid()));
};

void ReadAsEveryCorpus(std::string_view bytes) {
  static const Scratch scratch;
  ParseAudioCommand(bytes).IgnoreError();
  for (const char* name : {"supervisions.jsonl", "a.transcription"}) {
    const auto utterances = ReadManifest(scratch.Put(name, bytes));
    if (!utterances.ok()) continue;
    for (const Utterance& utterance : *utterances)
      utterance.excerpt.In({.sample_rate = 8000, .channels = 2, .frames = 80000}).IgnoreError();
  }
}

}  // namespace
}  // namespace cairn::formats

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  cairn::formats::ReadAsEveryCorpus({reinterpret_cast<const char*>(data), size});
  return 0;
}
