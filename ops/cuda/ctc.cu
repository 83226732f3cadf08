// CTC. The recursion is one launch: a block per sequence and direction, with its states in shared
// memory. The work on single frames before and after it is spread over the whole GPU.
#include "ops/cuda/gpu.cuh"
#include "ops/cuda/wide.cuh"

namespace cairn::ops::cuda {
namespace {

// Arrays by frame are (batch, frames, ...). Those by label have one more entry, for the blank.
struct Lattice {
  Wide* emissions;
  double* log_divisors;  // What the frame's emissions must be divided by.
  Wide* arriving;        // (2, ...): the sums that reach a label from the start, and from the end.
  Wide* totals;          // (batch)
  Wide* spilled_states;  // Null if the states fit in shared memory.
  float* loss;
};

// Equal labels form a chain that one thread sums. Atomic additions would come in any order.
struct Link {
  int32_t next;
  bool is_first;
};

constexpr int64_t StatesPerBlock(const CtcProblem& p) { return 4 * (p.max_labels + 2); }

// The backward sums are the forward sums of the reversed labels over the reversed frames.
__global__ void __launch_bounds__(kMostThreads, 1) SumLattice(CtcProblem p, Lattice lattice) {
  const int64_t b = blockIdx.x % p.batch;
  const bool reversed = blockIdx.x >= p.batch;
  const int frames = p.logit_lengths[b];
  const int n = p.target_lengths[b];
  const int32_t* targets = p.targets + b * p.max_labels;
  const int64_t width = p.max_labels + 1;
  const auto label_at = [&](int j) { return reversed && j < n ? n - 1 - j : j; };
  const auto frame_at = [&](int t) { return b * p.frames + (reversed ? frames - 1 - t : t); };

  // Position j has the blank before label j, and that label. Two frames take turns.
  Wide* states = lattice.spilled_states ? lattice.spilled_states + blockIdx.x * StatesPerBlock(p)
                                        : SharedMemory<Wide>();
  const auto blanks = [&](int t) { return states + (t & 1) * 2 * (n + 2) + 1; };
  const auto labels = [&](int t) { return blanks(t) + n + 2; };
  for (int i = threadIdx.x; i < 4 * (n + 2); i += blockDim.x)
    states[i] = i == 1 ? Wide::One() : Wide::Zero();
  __syncthreads();

  // A thread fetches its own label's emission a frame ahead, to hide the wait for memory.
  const int own = static_cast<int>(threadIdx.x) < n ? label_at(threadIdx.x) : n;
  Wide next_own = Wide::Zero();
  Wide next_blank = Wide::Zero();
  for (int t = -1; t < frames; ++t) {
    const Wide own_emission = next_own;
    const Wide blank_emission = next_blank;
    if (t + 1 < frames) {
      next_own = lattice.emissions[frame_at(t + 1) * width + own];
      next_blank = lattice.emissions[frame_at(t + 1) * width + n];
    }
    if (t < 0) continue;
    for (int j = threadIdx.x; j <= n; j += blockDim.x) {
      const Wide into_blank = blanks(t)[j] + labels(t)[j - 1];
      blanks(t + 1)[j] = (into_blank * blank_emission).Normalized();
      if (j == n) continue;
      const bool needs_blank =
          p.merge_repeated && j > 0 && targets[label_at(j)] == targets[label_at(j - 1)];
      Wide into_label = needs_blank ? blanks(t)[j] : into_blank;
      if (p.merge_repeated) into_label = into_label + labels(t)[j];
      const int64_t cell = frame_at(t) * width + label_at(j);
      labels(t + 1)[j] =
          (into_label * (j < blockDim.x ? own_emission : lattice.emissions[cell])).Normalized();
      if (lattice.arriving)
        lattice.arriving[reversed * p.batch * p.frames * width + cell] = into_label;
    }
    __syncthreads();
  }

  if (reversed || threadIdx.x >= kWarp) return;
  double log_divisor = 0;
  for (int t = threadIdx.x; t < frames; t += kWarp)
    log_divisor += lattice.log_divisors[frame_at(t)];
  log_divisor = Warp::Sum(log_divisor);
  if (threadIdx.x != 0) return;
  Wide total = blanks(frames)[n] + labels(frames)[n - 1];
  double loss = log_divisor - total.Log();
  if (p.normalize && loss < 0) loss = 0;
  if (std::isnan(loss)) {
    total = {NAN, 0};
  } else if (total.IsZero()) {
    loss = p.zero_infinity ? 0 : INFINITY;
  }
  lattice.totals[b] = total;
  lattice.loss[b] = loss;
}

}  // namespace

void CtcForward(Gpu& gpu, const CtcProblem& p, float* loss, float* saved) {
  const int64_t rows = p.batch * p.frames;
  const int64_t width = p.max_labels + 1;
  const int64_t stride = p.max_labels + kCtcLabels;
  const int64_t blocks = p.batch * (saved ? 2 : 1);
  const int64_t state_bytes = StatesPerBlock(p) * sizeof(Wide);
  const bool on_chip = gpu.FitsOnChip(state_bytes);
  Backend& memory = gpu.memory();
  const Lattice lattice{memory.Scratch<Wide>(rows * width),
                        memory.Scratch<double>(rows),
                        saved ? memory.Scratch<Wide>(2 * rows * width) : nullptr,
                        memory.Scratch<Wide>(p.batch),
                        on_chip ? nullptr : memory.Scratch<Wide>(blocks * StatesPerBlock(p)),
                        loss};

  gpu.ForRows(rows, 0, [=] __device__(int64_t row, Warp warp) {
    const int64_t b = row / p.frames;
    if (row % p.frames >= p.logit_lengths[b]) return;
    const float* logits = p.logits + p.Offset(row % p.frames, b);
    const Softmax softmax = p.normalize ? warp.SoftmaxOf(logits, p.classes) : Softmax();
    const float octaves = Octaves(softmax.shift);
    const int64_t n = p.target_lengths[b];
    int unusable = 0;
    for (int64_t j = warp.rank(); j <= n; j += kWarp) {
      const float logit = logits[j < n ? p.targets[b * p.max_labels + j] : p.blank];
      unusable += !(logit < INFINITY);
      lattice.emissions[row * width + j] = Wide::Exp(logit) * Wide{1, -octaves};
    }
    unusable = warp.Sum(unusable);
    if (warp.rank() != 0) return;
    lattice.log_divisors[row] = unusable ? NAN : softmax.shift - octaves * kLn2 + logf(softmax.sum);
    if (!saved) return;
    saved[row * stride + kCtcShift] = softmax.shift;
    saved[row * stride + kCtcScale] = 1 / softmax.sum;
  });

  gpu.Launch(SumLattice, {blocks, ThreadsFor(width), on_chip ? state_bytes : 0}, p, lattice);
  if (!saved) return;

  gpu.ForRows(rows, 0, [=] __device__(int64_t row, Warp warp) {
    const int64_t b = row / p.frames;
    if (row % p.frames >= p.logit_lengths[b]) return;
    const Wide total = lattice.totals[b];
    float on_labels = 0;
    for (int64_t j = warp.rank(); j < p.target_lengths[b]; j += kWarp) {
      const int64_t cell = row * width + j;
      const Wide share = lattice.arriving[cell] * lattice.emissions[cell] *
                         lattice.arriving[rows * width + cell] * total.Inverse();
      const float occupancy = fminf(share.mantissa * PowerOfTwo(fminf(share.exponent, 8)), 1);
      saved[row * stride + kCtcLabels + j] = occupancy;
      on_labels += occupancy;
    }
    on_labels = warp.Sum(on_labels);
    if (warp.rank() != 0) return;
    saved[row * stride + kCtcBlank] = fmaxf(1 - on_labels, 0);
    if (total.IsZero()) saved[row * stride + kCtcScale] = 0;
    if (std::isnan(total.mantissa))
      saved[row * stride + kCtcScale] = saved[row * stride + kCtcBlank] = NAN;
  });
}

// State 2j is the blank before label j, and 2j + 1 that label. Among equal ways into a state the
// one from furthest back wins, as in Viterbi on the automaton of ctc_automaton.h.
void CtcBestPath(Gpu& gpu, const CtcProblem& p, const ViterbiResults& path) {
  const int64_t width = 2 * p.max_labels + 1;
  float* all_scores = gpu.memory().Scratch<float>(p.batch * 2 * width);
  uint8_t* all_moves = gpu.memory().Scratch<uint8_t>(p.batch * p.frames * width);
  gpu.ForRows(p.batch, 0, [=] __device__(int64_t b, Warp warp) {
    const int frames = p.logit_lengths[b];
    const int states = 2 * p.target_lengths[b] + 1;
    const auto label = [&](int s) { return s % 2 ? p.targets[b * p.max_labels + s / 2] : p.blank; };
    const auto scores = [&](int t) { return all_scores + (2 * b + t % 2) * width; };
    uint8_t* moves = all_moves + b * p.frames * width;
    for (int s = warp.rank(); s < states; s += kWarp) scores(0)[s] = s == 0 ? 0 : -INFINITY;
    for (int t = warp.rank(); t < p.frames; t += kWarp)
      path.alignment[t * p.batch + b] = path.filler;
    int unusable = 0;
    for (int t = 0; t < frames; ++t) {
      __syncwarp();
      for (int s = warp.rank(); s < states; s += kWarp) {
        const float logit = p.logits[p.Offset(t, b) + label(s)];
        unusable |= !(logit < INFINITY);
        float best = -INFINITY;
        for (int move = s >= 2 && label(s) != label(s - 2) ? 2 : s > 0; move >= 0; --move) {
          const float score = scores(t)[s - move] + logit;
          if (!(score > best)) continue;
          best = score;
          moves[t * width + s] = move;
        }
        scores(t + 1)[s] = best;
      }
    }
    __syncwarp();
    unusable = warp.Sum(unusable);
    if (warp.rank() != 0) return;
    const float* last = scores(frames);
    int state = states > 1 && last[states - 2] >= last[states - 1] ? states - 2 : states - 1;
    path.scores[b] = unusable ? NAN : last[state];
    for (int t = frames - 1; t >= 0 && std::isfinite(path.scores[b]); --t) {
      path.alignment[t * p.batch + b] = label(state);
      state -= moves[t * width + state];
    }
  });
}

void CtcAlongPath(Gpu& gpu, const CtcProblem& p, const ViterbiResults& path, float* loss,
                  float* saved) {
  const int64_t stride = p.max_labels + kCtcLabels;
  double* costs = gpu.memory().Scratch<double>(p.batch * p.frames);
  gpu.ForRows(p.batch * p.frames, 0, [=] __device__(int64_t row, Warp warp) {
    const int64_t b = row / p.frames;
    const int64_t t = row % p.frames;
    if (t >= p.logit_lengths[b]) return;
    const float* logits = p.logits + p.Offset(t, b);
    const Softmax softmax = warp.SoftmaxOf(logits, p.classes);
    const int32_t label = path.alignment[t * p.batch + b];
    if (warp.rank() == 0)
      costs[row] = static_cast<double>(logf(softmax.sum)) + softmax.shift - logits[label];
    if (!saved) return;
    // Positions with the same label share one gradient entry, so they may share its occupancy.
    const int32_t* targets = p.targets + b * p.max_labels;
    const int64_t n = p.target_lengths[b];
    int matches = 0;
    for (int64_t j = warp.rank(); j < n; j += kWarp) matches += targets[j] == label;
    matches = warp.Sum(matches);
    for (int64_t j = warp.rank(); j < n; j += kWarp) {
      saved[row * stride + kCtcLabels + j] = targets[j] == label ? 1.0F / matches : 0;
    }
    if (warp.rank() != 0) return;
    const float score = path.scores[b];
    saved[row * stride + kCtcShift] = softmax.shift;
    saved[row * stride + kCtcScale] = std::isnan(score)   ? NAN
                                      : std::isinf(score) ? 0
                                                          : 1 / softmax.sum;
    saved[row * stride + kCtcBlank] = label == p.blank;
  });
  gpu.ForRows(p.batch, 0, [=] __device__(int64_t b, Warp warp) {
    double sum = 0;
    for (int64_t t = warp.rank(); t < p.logit_lengths[b]; t += kWarp)
      sum += costs[b * p.frames + t];
    sum = warp.Sum(sum);
    const float score = p.logit_lengths[b] == 0 && p.target_lengths[b] == 0 ? 0 : path.scores[b];
    if (!std::isfinite(score)) sum = p.zero_infinity && std::isinf(score) ? 0 : -score;
    if (warp.rank() == 0) loss[b] = sum;
  });
}

void CtcBackward(Gpu& gpu, const CtcProblem& p, const float* all_saved, const float* grad_loss,
                 float* grad_logits) {
  Link* links = gpu.memory().Scratch<Link>(p.batch * p.max_labels);
  const int64_t runs = CeilDiv(p.max_labels, kWarp);
  gpu.ForRows(p.batch * runs, 0, [=] __device__(int64_t row, Warp warp) {
    const int64_t b = row / runs;
    const int64_t j = row % runs * kWarp + warp.rank();
    const int32_t* targets = p.targets + b * p.max_labels;
    if (j >= p.target_lengths[b]) return;
    Link link = {-1, true};
    for (int32_t k = p.target_lengths[b] - 1; k >= 0; --k) {
      if (targets[k] == targets[j] && k > j) link.next = k;
      if (targets[k] == targets[j] && k < j) link.is_first = false;
    }
    links[b * p.max_labels + j] = link;
  });

  gpu.ForRows(p.batch * p.frames, 0, [=] __device__(int64_t row, Warp warp) {
    const int64_t b = row / p.frames;
    const int64_t t = row % p.frames;
    const float* saved = all_saved + row * (p.max_labels + kCtcLabels);
    const float* logits = p.logits + p.Offset(t, b);
    float* gradient = grad_logits + p.Offset(t, b);
    const bool counts = t < p.logit_lengths[b] && saved[kCtcScale] != 0;
    const bool has_softmax = counts && p.gradient_has_softmax;
    const float upstream = grad_loss[b];
    const float shift = has_softmax ? saved[kCtcShift] : 0;
    const float scale = has_softmax ? saved[kCtcScale] * upstream : 0;
    for (int64_t v = warp.rank(); v < p.classes; v += kWarp)
      gradient[v] = has_softmax ? expf(logits[v] - shift) * scale : 0;
    if (!counts) return;
    __syncwarp();
    if (warp.rank() == 0) gradient[p.blank] -= upstream * saved[kCtcBlank];
    const Link* chain = links + b * p.max_labels;
    for (int64_t j = warp.rank(); j < p.target_lengths[b]; j += kWarp) {
      if (!chain[j].is_first) continue;
      float occupancy = 0;
      for (int64_t k = j; k >= 0; k = chain[k].next) occupancy += saved[kCtcLabels + k];
      gradient[p.targets[b * p.max_labels + j]] -= upstream * occupancy;
    }
  });
}

}  // namespace cairn::ops::cuda
