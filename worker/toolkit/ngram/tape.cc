#include "worker/toolkit/ngram/tape.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <queue>

namespace cairn::ngram {
namespace {

constexpr size_t kTapeBlockBytes = 1 << 16;
constexpr char kTapeName[] = "a temporary file of n-grams";

}  // namespace

Tape::Tape(Scratch& scratch, size_t cells) : scratch_(&scratch), cells_(cells) {
  // Network file systems lack O_TMPFILE.
  std::string name = scratch.folder / ".ngrams-XXXXXX";
  file_ = Descriptor(mkostemp(name.data(), O_CLOEXEC));
  if (!file_.is_open() || unlink(name.c_str()) != 0)
    scratch.status.Update(FileError(errno, "create", name));
}

void Tape::Append(const Cell* record) {
  unwritten_.insert(unwritten_.end(), record, record + cells_);
  ++size_;
  if (unwritten_.size() * sizeof(Cell) >= kTapeBlockBytes) Flush();
}

void Tape::Flush() {
  if (scratch_->status.ok()) {
    scratch_->status = WriteAll(
        file_, {reinterpret_cast<const char*>(unwritten_.data()), unwritten_.size() * sizeof(Cell)},
        kTapeName);
  }
  unwritten_.clear();
}

Tape::Reader::Reader(Tape& tape, uint64_t first, uint64_t end)
    : tape_(&tape), next_(first), end_(end) {
  tape.Flush();
  ReadBlock();
}

void Tape::Reader::ReadBlock() {
  const size_t record_bytes = tape_->cells_ * sizeof(Cell);
  const size_t records = std::min<uint64_t>(end_ - next_, kTapeBlockBytes / record_bytes);
  const auto bytes = static_cast<ssize_t>(records * record_bytes);
  block_.resize(records * tape_->cells_);
  absl::Status& status = tape_->scratch_->status;
  errno = EIO;  // A short read sets none.
  if (status.ok() && pread(tape_->file_.get(), block_.data(), bytes,
                           static_cast<off_t>(next_ * record_bytes)) != bytes) {
    status = FileError(errno, "read", kTapeName);
  }
  if (!status.ok()) block_.clear();
  next_ += records;
  at_ = 0;
}

// Appends one sorted run to a tape. It holds a record back until its count is complete.
class Sorter::RunWriter {
 public:
  RunWriter(const Sorter& sorter, Tape& tape) : sorter_(sorter), tape_(tape) {}

  void Add(const Cell* record) {
    if (!sorter_.adds_counts_) return tape_.Append(record);
    const size_t key = sorter_.key_cells_;
    if (!held_.empty() && std::equal(record, record + key, held_.begin()))
      return ToCells(FromCells<uint64_t>(&held_[key]) + FromCells<uint64_t>(record + key),
                     &held_[key]);
    if (!held_.empty()) tape_.Append(held_.data());
    held_.assign(record, record + tape_.cells());
  }

  // Gives the run's end.
  uint64_t Finish() {
    if (!held_.empty()) tape_.Append(held_.data());
    return tape_.size();
  }

 private:
  const Sorter& sorter_;
  Tape& tape_;
  std::vector<Cell> held_;
};

Sorter::Sorter(Scratch& scratch, size_t key_cells, size_t cells, bool adds_counts)
    : scratch_(scratch), key_cells_(key_cells), adds_counts_(adds_counts), runs_(scratch, cells) {
  // The other half of the memory is for spare_.
  records_.reserve(std::max(scratch.memory_bytes / 2 / sizeof(Cell), cells));
}

void Sorter::Add(const Cell* record) {
  if (records_.size() + runs_.cells() > records_.capacity()) WriteRun();
  records_.insert(records_.end(), record, record + runs_.cells());
}

// A counting sort by each word of the key, from the last to the first.
void Sorter::WriteRun() {
  const size_t cells = runs_.cells();
  spare_.reserve(records_.capacity());
  spare_.resize(records_.size());
  std::vector<size_t> places;
  for (size_t column = key_cells_; column-- > 0;) {
    places.clear();
    for (size_t at = column; at < records_.size(); at += cells) {
      if (records_[at] >= places.size()) places.resize(size_t{records_[at]} + 1);
      places[records_[at]] += cells;
    }
    std::exclusive_scan(places.begin(), places.end(), places.begin(), size_t{0});
    for (size_t at = 0; at < records_.size(); at += cells) {
      size_t& place = places[records_[at + column]];
      std::copy_n(&records_[at], cells, &spare_[place]);
      place += cells;
    }
    records_.swap(spare_);
  }
  RunWriter run(*this, runs_);
  for (size_t at = 0; at < records_.size(); at += cells) run.Add(&records_[at]);
  run_ends_.push_back(run.Finish());
  records_.clear();
}

// Merges as many runs at a time as the memory has blocks for.
void Sorter::MergeRuns() {
  const size_t at_once = std::max<size_t>(scratch_.memory_bytes / 2 / kTapeBlockBytes, 2);
  const auto comes_later = [&](const Tape::Reader* a, const Tape::Reader* b) {
    return std::lexicographical_compare(b->record(), b->record() + key_cells_, a->record(),
                                        a->record() + key_cells_);
  };
  Tape merged(scratch_, runs_.cells());
  std::vector<uint64_t> merged_ends;
  for (size_t first = 0; first < run_ends_.size(); first += at_once) {
    std::vector<Tape::Reader> readers;
    for (size_t i = first; i < std::min(first + at_once, run_ends_.size()); ++i)
      readers.emplace_back(runs_, i == 0 ? 0 : run_ends_[i - 1], run_ends_[i]);
    std::priority_queue<Tape::Reader*, std::vector<Tape::Reader*>, decltype(comes_later)> waiting(
        comes_later);
    for (Tape::Reader& reader : readers) {
      if (reader.record() != nullptr) waiting.push(&reader);
    }
    RunWriter run(*this, merged);
    while (!waiting.empty()) {
      Tape::Reader* reader = waiting.top();
      waiting.pop();
      run.Add(reader->record());
      reader->Advance();
      if (reader->record() != nullptr) waiting.push(reader);
    }
    merged_ends.push_back(run.Finish());
  }
  runs_ = std::move(merged);
  run_ends_ = std::move(merged_ends);
}

Tape Sorter::Finish() && {
  WriteRun();
  records_ = std::vector<Cell>();
  spare_ = std::vector<Cell>();
  while (run_ends_.size() > 1) MergeRuns();
  return std::move(runs_);
}

}  // namespace cairn::ngram
