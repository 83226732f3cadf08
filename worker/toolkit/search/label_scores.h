// The acoustic model's scores for the next label.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cairn::search {

// Of thousands of labels only a few are worth trying at a time, so it keeps a list of those.
class LabelScores {
 public:
  // `blank` is a place in `scores` that is no label, or -1. `scores` must last until the next call.
  void Reset(std::span<const float> scores, int32_t blank) {
    scores_ = scores;
    blank_ = blank;
    has_list_ = false;
  }

  float operator[](int32_t label) const { return scores_[label]; }

  // The labels whose score is above `least`, in their order, and perhaps some more.
  std::span<const int32_t> Above(float least) {
    // Requests for one set of scores differ a little, and one list serves those within this.
    constexpr float kMargin = 2;
    if (!has_list_ || least < listed_above_) {
      listed_above_ = least - kMargin;
      has_list_ = true;
      list_.clear();
      for (int32_t label = 0; label < std::ssize(scores_); ++label) {
        if (scores_[label] > listed_above_ && label != blank_) list_.push_back(label);
      }
    } else if (least > listed_above_ + 3 * kMargin) {
      listed_above_ = least - kMargin;
      std::erase_if(list_, [&](int32_t label) { return scores_[label] <= listed_above_; });
    }
    return list_;
  }

 private:
  std::span<const float> scores_;
  int32_t blank_ = -1;
  bool has_list_ = false;
  float listed_above_ = 0;
  std::vector<int32_t> list_;
};

}  // namespace cairn::search
