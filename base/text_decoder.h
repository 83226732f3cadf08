// Turns a text file, however an editor saved it, into UTF-8 with "\n" line ends and without a byte
// order mark. Experiment files, site.yaml and the files of corpora all go through this.
#pragma once

#include <cstddef>
#include <string>

namespace cairn {

class TextDecoder {
 public:
  // `encoding` is a name that iconv knows, such as "UTF-32LE". Without one, the file is UTF-16 if
  // its byte order mark says so, and otherwise UTF-8.
  explicit TextDecoder(const char* encoding = nullptr) : encoding_(encoding) {}

  // Takes the next bytes of the file, which may be cut anywhere, and gives the lines that have
  // become complete. With `is_last`, it also gives a last line that has no end.
  std::string Add(std::string bytes, bool is_last);

  // Whether Add met bytes that are no text in this encoding. It then gave all text up to them, so
  // that the caller can name their line, and must not be called again.
  bool failed() const { return failed_; }

  // The bytes that are held back because their line or their character has not ended. After the
  // last part, that can only be one stray byte at the end of a file in UTF-16 or UTF-32.
  size_t held() const { return undecoded_.size() + decoded_.size(); }

 private:
  // Moves what it can from undecoded_ to decoded_.
  void Convert(bool is_last);
  std::string TakeCompleteLines(bool is_last);

  const char* encoding_;
  std::string undecoded_;
  std::string decoded_;
  bool is_at_start_ = true;
  bool failed_ = false;
};

}  // namespace cairn
