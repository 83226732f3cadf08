// Files with a transcript on each line: Kaldi's `text`, NIST's trn and stm, and Sphinx's lists.
#pragma once

#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {

// These three give no audio. A trn file's words lack Sphinx's <s>, </s>, <sil> and the (2) of a
// variant. An stm file's are as they were written, and its segments are added to `list`.
absl::StatusOr<UtteranceList> ReadKaldiText(const fs::path& file, std::string_view text);
absl::StatusOr<UtteranceList> ReadTrn(const fs::path& file, std::string_view text);
absl::Status AddStm(const fs::path& file, std::string_view text, UtteranceList& list);

// Sets the excerpt's channel from NIST's name for it, which is A, B or a number from 1. A file that
// holds one side alone keeps that side's name.
void ChooseNistChannel(std::string_view name, Excerpt& excerpt);

// The stm files of a folder as one list, which is empty if there are none.
absl::StatusOr<UtteranceList> ReadStmFolder(const fs::path& folder);

// Gives an stm file's segments their recordings, if those lie in its `folder` or in a usual one
// beside it.
void LocateStmAudio(const fs::path& folder, UtteranceList& list);

// Whether it is NAME.fileids, or a NAME.transcription that has one beside it.
bool IsSphinxList(const fs::path& file);
absl::StatusOr<UtteranceList> ReadSphinxList(const fs::path& file);

}  // namespace cairn::formats
