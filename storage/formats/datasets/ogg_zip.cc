#include "storage/formats/datasets/ogg_zip.h"

#include <set>

#include "base/status.h"
#include "base/text.h"
#include "storage/formats/binary/zip.h"
#include "storage/formats/text/py_literal.h"
#include "storage/formats/text/text_file.h"
#include "storage/formats/utterances/excerpt_columns.h"
#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {
namespace {

std::string TextOfLiteral(const PyValue& value) {
  if (value.number()) return ShortestText(*value.number());
  if (value.items.empty()) return value.text;
  std::string list = "[";
  for (const PyValue& item : value.items) list += TextOfLiteral(item) + ",";
  list.back() = ']';
  return list;
}

// What an entry has beyond RETURNN's own fields. Its `duration` serves only for sorting, unless
// the entry is a segment.
std::vector<Cell> FurtherCells(const PyValue& entry) {
  const bool is_segment = entry.Find("start") != nullptr || entry.Find("offset") != nullptr;
  std::vector<Cell> cells;
  for (size_t i = 0; i + 1 < entry.items.size(); i += 2) {
    const std::string& key = entry.items[i].text;
    if (key == "file" || key == "seq_name" || key == "text") continue;
    if (key != "duration" || is_segment)
      cells.push_back({ToValidUtf8(key), ToValidUtf8(TextOfLiteral(entry.items[i + 1]))});
  }
  return cells;
}

}  // namespace

absl::StatusOr<std::vector<Utterance>> ReadOggZip(const fs::path& archive) {
  using Kind = PyValue::Kind;
  CAIRN_ASSIGN_OR_RETURN(const ZipReader zip, ZipReader::Open(archive));
  std::set<std::string> names;
  std::vector<fs::path> indexes;
  for (const std::string& name : zip.Names()) {
    names.insert(name);
    if (name.ends_with(".txt") && name.find('/') == std::string::npos) indexes.emplace_back(name);
  }
  if (const std::string own = archive.stem().native() + ".txt"; names.contains(own))
    indexes = {own};
  if (indexes.size() != 1) {
    return Invalid(
        archive.native(),
        " is not an OggZip corpus, which has one index NAME.txt at its "
        "top; this has ",
        indexes.size(),
        indexes.empty() ? "; if it lies beside the archive, unpack it and add it with `zip`" : "");
  }
  const std::string place = absl::StrCat(indexes[0].native(), " in ", archive.native());
  CAIRN_ASSIGN_OR_RETURN(const std::string text, zip.Read(indexes[0]));
  const absl::StatusOr<PyValue> index = ParsePyLiteral(text);
  CAIRN_RETURN_IF_ERROR(WithContext(index.status(), place));
  if (!index->is(Kind::kList)) return Invalid(place, ": expected a list of dicts");

  std::vector<Utterance> utterances;
  std::set<std::string> ids;
  ExcerptReader excerpts;
  for (const PyValue& entry : index->items) {
    const auto fault = [&](std::string_view what) {
      return Invalid(place, ": entry ", utterances.size(), " ", what);
    };
    Utterance& utterance = utterances.emplace_back();
    const PyValue* file = entry.Find("file", Kind::kString);
    const PyValue* name = entry.Find("seq_name", Kind::kString);
    if (file == nullptr && name == nullptr) return fault("has neither `file` nor `seq_name`");
    utterance.id = (name != nullptr ? name : file)->text;
    if (const PyValue* words = entry.Find("text", Kind::kString)) {
      utterance.text = CollapseSpaces(words->text);
    }
    if (const std::string all = utterance.id + utterance.text.value_or("");
        ToValidUtf8(all) != all) {
      return fault("is not UTF-8");
    }
    if (!ids.insert(utterance.id).second) return fault("repeats the name '" + utterance.id + "'");
    if (file == nullptr) continue;
    absl::StatusOr<Excerpt> excerpt =
        excerpts.Read(FurtherCells(entry), utterance.text.value_or(""));
    if (!excerpt.ok()) return fault(absl::StrCat("is unclear: ", excerpt.status().message()));
    utterance.excerpt = *std::move(excerpt);
    utterance.audio = fs::absolute(archive);
    utterance.member = indexes[0].stem() / file->text;
    if (!names.contains(utterance.member)) utterance.member = file->text;
    if (!names.contains(utterance.member)) return fault("names a file that is not in the archive");
  }
  return utterances;
}

absl::StatusOr<std::vector<Utterance>> ReadUtterances(const fs::path& path) {
  return IsZipFile(path) ? ReadOggZip(path) : ReadManifest(path);
}

absl::StatusOr<std::vector<Utterance>> ReadTranscripts(const fs::path& path) {
  if (IsZipFile(path)) return ReadOggZip(path);
  CAIRN_ASSIGN_OR_RETURN(UtteranceList list, ReadUtteranceList(path));
  std::error_code ignored;
  if (!list.parts_have_text || fs::is_directory(path, ignored)) return std::move(list.utterances);
  return Invalid(path.native(), " is read together with ", list.parts[0].native(),
                 ", whose edits this job's id would miss; give the output of a `corpus` job");
}

}  // namespace cairn::formats
