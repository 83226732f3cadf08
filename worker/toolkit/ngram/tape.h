// Records on disk, and their sorting in bounded memory. A record is a fixed number of 32-bit cells,
// and a tape is a temporary file of records.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "storage/files/file.h"

namespace cairn::ngram {

using Cell = uint32_t;

// A count takes two cells, and a float one.
template <typename T>
T FromCells(const Cell* cells) {
  T value;
  std::memcpy(&value, cells, sizeof value);
  return value;
}
template <typename T>
void ToCells(T value, Cell* cells) {
  std::memcpy(cells, &value, sizeof value);
}

// What the tapes of one task share. The first failure is noted here, and from then on all tapes
// seem empty, so loops over records need no checks of their own.
struct Scratch {
  fs::path folder;
  size_t memory_bytes = 0;  // For one Sorter.
  absl::Status status;
};

// A file without a name, which is written from start to end and then read.
class Tape {
 public:
  Tape(Scratch& scratch, size_t cells);

  size_t cells() const { return cells_; }
  uint64_t size() const { return size_; }
  void Append(const Cell* record);

  // The tape must outlive it, and stay where it is.
  class Reader {
   public:
    explicit Reader(Tape& tape) : Reader(tape, 0, tape.size()) {}
    Reader(Tape& tape, uint64_t first, uint64_t end);

    // Null at the end. It is good until Advance.
    const Cell* record() const { return at_ < block_.size() ? &block_[at_] : nullptr; }
    void Advance() {
      at_ += tape_->cells_;
      if (at_ >= block_.size()) ReadBlock();
    }

   private:
    void ReadBlock();

    Tape* tape_;
    uint64_t next_;
    uint64_t end_;
    std::vector<Cell> block_;
    size_t at_ = 0;
  };

 private:
  void Flush();

  Scratch* scratch_;
  size_t cells_;
  uint64_t size_ = 0;
  Descriptor file_;
  std::vector<Cell> unwritten_;
};

// Sorts records by their first cells, which are the numbers of words.
class Sorter {
 public:
  // With `adds_counts`, records of one key become one, with the sum of the counts that follow it.
  Sorter(Scratch& scratch, size_t key_cells, size_t cells, bool adds_counts = false);

  void Add(const Cell* record);
  Tape Finish() &&;

 private:
  class RunWriter;

  void WriteRun();
  void MergeRuns();

  Scratch& scratch_;
  const size_t key_cells_;
  const bool adds_counts_;
  Tape runs_;
  std::vector<uint64_t> run_ends_;
  std::vector<Cell> records_;
  std::vector<Cell> spare_;
};

}  // namespace cairn::ngram
