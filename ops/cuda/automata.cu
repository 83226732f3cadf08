// Baum-Welch and Viterbi. All frames are one launch: a block per sequence and direction, a thread
// per state, and the states and emissions of two frames in shared memory. Each state pulls from its
// own edges, so there are no atomic operations and sums have a fixed order.
#include <vector>

#include "ops/cuda/gpu.cuh"
#include "ops/cuda/wide.cuh"

namespace cairn::ops::cuda {
namespace {

using Edge = Automaton::Edge;

// Where one sequence's parts begin in the batch's arrays.
struct Sequence {
  int32_t states;
  int32_t start;
  int32_t end;
  int32_t classes;
  int64_t first_state;
  int64_t first_class;
};

struct Graphs {
  const Sequence* sequences;
  const int32_t* classes;
  int64_t all_states;
  int64_t most_states;
  int64_t most_classes;

  constexpr int64_t ValuesPerBlock() const { return 2 * (most_states + most_classes); }
  // Where a sequence's states begin after t frames, in an array of (frames + 1) * all_states.
  constexpr int64_t History(const Sequence& sequence, int64_t t) const {
    return t * all_states + sequence.first_state;
  }
};

Graphs UploadGraphs(Gpu& gpu, const std::vector<Automaton>& automata) {
  Graphs graphs{};
  std::vector<Sequence> sequences;
  std::vector<int32_t> classes;
  for (const Automaton& a : automata) {
    sequences.push_back({a.states, a.start, a.end, static_cast<int32_t>(a.classes.size()),
                         graphs.all_states, std::ssize(classes)});
    classes.insert(classes.end(), a.classes.begin(), a.classes.end());
    graphs.all_states += a.states;
    graphs.most_states = std::max<int64_t>(graphs.most_states, a.states);
    graphs.most_classes = std::max<int64_t>(graphs.most_classes, std::ssize(a.classes));
  }
  graphs.sequences = gpu.memory().Upload(sequences);
  graphs.classes = gpu.memory().Upload(classes);
  return graphs;
}

// The batch's edges, grouped by one field. Each term keeps the other two.
template <typename Value>
struct Rows {
  struct alignas(16) Term {
    int32_t first;
    int32_t second;
    Value weight;
  };
  const int32_t* begins;
  const Term* terms;
};

template <typename Semiring>
Rows<typename Semiring::Value> UploadRows(Gpu& gpu, const std::vector<Automaton>& automata,
                                          int32_t Edge::* row, int32_t Edge::* first,
                                          int32_t Edge::* second) {
  std::vector<int32_t> begins = {0};
  std::vector<typename Rows<typename Semiring::Value>::Term> terms;
  for (const Automaton& automaton : automata) {
    const int32_t count = row == &Edge::emission ? std::ssize(automaton.classes) : automaton.states;
    const Grouping grouping(automaton.edges, row, count);
    for (int32_t r = 0; r < count; ++r) begins.push_back(begins.back() + grouping.Size(r));
    for (const int32_t e : grouping.members) {
      const Edge& edge = automaton.edges[e];
      terms.push_back({edge.*first, edge.*second, Semiring::FromLog(edge.weight)});
    }
  }
  return {gpu.memory().Upload(begins), gpu.memory().Upload(terms)};
}

struct AllPaths {
  using Value = Wide;
  using Trace = Wide;  // The state's sum.
  static constexpr float kSign = -1;

  __host__ __device__ static Wide FromLog(float x) { return Wide::Exp(x); }
  __device__ static Wide Pull(const Rows<Wide>& rows, int64_t row, const Wide* states,
                              const Wide* emissions, Wide& trace) {
    Wide sum = Wide::Zero();
    for (int32_t i = rows.begins[row], end = rows.begins[row + 1]; i < end; ++i) {
      const Rows<Wide>::Term term = rows.terms[i];
      sum = sum + states[term.first] * emissions[term.second] * term.weight;
    }
    return trace = sum.Normalized();
  }
};

struct BestPath {
  using Value = float;
  using Trace = int32_t;  // The term by which the state is best entered.
  static constexpr float kSign = 1;

  __host__ __device__ static float FromLog(float x) { return x; }
  __device__ static float Pull(const Rows<float>& rows, int64_t row, const float* states,
                               const float* emissions, int32_t& trace) {
    float best = -INFINITY;
    int32_t best_term = 0;
    for (int32_t i = rows.begins[row], end = rows.begins[row + 1]; i < end; ++i) {
      const Rows<float>::Term term = rows.terms[i];
      const float score = states[term.first] + term.weight + emissions[term.second];
      if (score > best) {
        best = score;
        best_term = i;
      }
    }
    trace = best_term;
    return best;
  }
};

template <typename Semiring>
struct Sweep {
  Rows<typename Semiring::Value> rows;
  typename Semiring::Trace* history;  // Written for each number of frames but the one it starts at.
  typename Semiring::Value* spilled;  // Null if the values fit in shared memory.
};

// Run by a whole block. Returns the value of the far state, and whether all scores were numbers.
template <typename Semiring>
__device__ bool RunSweep(const FrameScores& scores, const Graphs& graphs,
                         const Sweep<Semiring>& sweep, int64_t b, bool reversed,
                         typename Semiring::Value& result) {
  using Value = typename Semiring::Value;
  const Sequence sequence = graphs.sequences[b];
  const int frames = scores.lengths[b];
  const int32_t* classes = graphs.classes + sequence.first_class;
  Value* values =
      sweep.spilled ? sweep.spilled + blockIdx.x * graphs.ValuesPerBlock() : SharedMemory<Value>();
  const auto states = [&](int t) { return values + (t & 1) * sequence.states; };
  const auto emissions = [&](int t) {
    return values + 2 * sequence.states + (t & 1) * sequence.classes;
  };
  const auto score = [&](int t, int c) {
    return Semiring::kSign * scores.Row(reversed ? frames - 1 - t : t, b)[classes[c]];
  };

  const int origin = reversed ? sequence.end : sequence.start;
  for (int s = threadIdx.x; s < sequence.states; s += blockDim.x)
    states(0)[s] = Semiring::FromLog(s == origin ? 0 : -INFINITY);
  bool usable = true;
  for (int t = -1; t < frames; ++t) {
    // Asked for first and used last, so that the edges hide the wait for memory.
    const int own = threadIdx.x;
    const float own_score = t + 1 < frames && own < sequence.classes ? score(t + 1, own) : 0;
    for (int s = threadIdx.x; t >= 0 && s < sequence.states; s += blockDim.x) {
      auto& trace = sweep.history[graphs.History(sequence, reversed ? frames - 1 - t : t + 1) + s];
      states(t + 1)[s] =
          Semiring::Pull(sweep.rows, sequence.first_state + s, states(t), emissions(t), trace);
    }
    for (int c = own; t + 1 < frames && c < sequence.classes; c += blockDim.x) {
      const float next = c == own ? own_score : score(t + 1, c);
      usable = usable && next < INFINITY;
      emissions(t + 1)[c] = Semiring::FromLog(next);
    }
    __syncthreads();
  }
  result = states(frames)[reversed ? sequence.start : sequence.end];
  return __syncthreads_and(usable);
}

__global__ void __launch_bounds__(kMostThreads, 1)
    SumBothWays(FrameScores costs, Graphs graphs, Sweep<AllPaths> forward, Sweep<AllPaths> backward,
                Wide* totals) {
  const int64_t b = blockIdx.x % costs.batch;
  const bool reversed = blockIdx.x >= costs.batch;
  const Sweep<AllPaths> sweep = reversed ? backward : forward;
  const Sequence sequence = graphs.sequences[b];
  for (int s = threadIdx.x; s < sequence.states; s += blockDim.x) {
    sweep.history[graphs.History(sequence, reversed ? costs.lengths[b] : 0) + s] =
        s == (reversed ? sequence.end : sequence.start) ? Wide::One() : Wide::Zero();
  }
  Wide total;
  const bool usable = RunSweep(costs, graphs, sweep, b, reversed, total);
  if (!reversed && threadIdx.x == 0) totals[b] = usable ? total : Wide{NAN, 0};
}

__global__ void __launch_bounds__(kMostThreads, 1)
    FindBestPath(FrameScores scores, Graphs graphs, Sweep<BestPath> sweep, ViterbiResults results) {
  const int64_t b = blockIdx.x;
  const Sequence sequence = graphs.sequences[b];
  for (int64_t t = threadIdx.x; t < scores.frames; t += blockDim.x)
    results.alignment[t * scores.batch + b] = results.filler;
  float best = 0;
  if (!RunSweep(scores, graphs, sweep, b, false, best)) best = NAN;
  if (threadIdx.x != 0) return;
  results.scores[b] = best;
  if (!std::isfinite(best)) return;
  double total = 0;
  for (int t = scores.lengths[b] - 1, state = sequence.end; t >= 0; --t) {
    const Rows<float>::Term term =
        sweep.rows.terms[sweep.history[graphs.History(sequence, t + 1) + state]];
    const int32_t label = graphs.classes[sequence.first_class + term.second];
    results.alignment[t * scores.batch + b] = label;
    total += static_cast<double>(term.weight) + scores.Row(t, b)[label];
    state = term.first;
  }
  results.scores[b] = total;
}

// Chooses between shared and global memory for the values of `blocks` blocks.
template <typename Value>
LaunchShape PlaceValues(Gpu& gpu, const Graphs& graphs, int64_t blocks, Value*& spilled) {
  const int64_t bytes = graphs.ValuesPerBlock() * sizeof(Value);
  spilled = gpu.FitsOnChip(bytes) ? nullptr
                                  : gpu.memory().Scratch<Value>(blocks * graphs.ValuesPerBlock());
  return {blocks, ThreadsFor(std::max(graphs.most_states, graphs.most_classes)),
          spilled ? 0 : bytes};
}

}  // namespace

void BaumWelch(Gpu& gpu, const FrameScores& costs, const std::vector<Automaton>& automata,
               float* fwdbwd, float* obs_scores) {
  const Graphs graphs = UploadGraphs(gpu, automata);
  Wide* spilled = nullptr;
  const LaunchShape shape = PlaceValues(gpu, graphs, 2 * costs.batch, spilled);
  Wide* alphas = gpu.memory().Scratch<Wide>((costs.frames + 1) * graphs.all_states);
  Wide* betas = gpu.memory().Scratch<Wide>((costs.frames + 1) * graphs.all_states);
  Wide* totals = gpu.memory().Scratch<Wide>(costs.batch);
  const Sweep<AllPaths> forward{
      UploadRows<AllPaths>(gpu, automata, &Edge::to, &Edge::from, &Edge::emission), alphas,
      spilled};
  const Sweep<AllPaths> backward{
      UploadRows<AllPaths>(gpu, automata, &Edge::from, &Edge::to, &Edge::emission), betas, spilled};
  gpu.Launch(SumBothWays, shape, costs, graphs, forward, backward, totals);

  const Rows<Wide> by_class =
      UploadRows<AllPaths>(gpu, automata, &Edge::emission, &Edge::from, &Edge::to);
  gpu.ForRows(costs.frames * costs.batch, 0, [=] __device__(int64_t row, Warp warp) {
    const int64_t t = row / costs.batch;
    const int64_t b = row % costs.batch;
    const Sequence sequence = graphs.sequences[b];
    const Wide total = totals[b];
    const bool padded = t >= costs.lengths[b];
    const float total_cost = total.IsZero() ? INFINITY : -total.Log();
    if (warp.rank() == 0) obs_scores[row] = padded ? 0 : total_cost;
    float* out = fwdbwd + row * costs.classes;
    for (int64_t v = warp.rank(); v < costs.classes; v += kWarp)
      out[v] = !padded && std::isnan(total_cost) ? NAN : INFINITY;
    if (padded || !std::isfinite(total_cost)) return;
    __syncwarp();
    for (int64_t c = warp.rank(); c < sequence.classes; c += kWarp) {
      const int32_t label = graphs.classes[sequence.first_class + c];
      Wide sum;
      AllPaths::Pull(by_class, sequence.first_class + c, alphas + graphs.History(sequence, t),
                     betas + graphs.History(sequence, t + 1), sum);
      const Wide share = sum * Wide::Exp(-costs.Row(t, b)[label]) * total.Inverse();
      out[label] = share.IsZero() ? INFINITY : fmaxf(-share.Log(), 0);
    }
  });
}

void Viterbi(Gpu& gpu, const FrameScores& scores, const std::vector<Automaton>& automata,
             const ViterbiResults& results) {
  const Graphs graphs = UploadGraphs(gpu, automata);
  Sweep<BestPath> sweep{
      UploadRows<BestPath>(gpu, automata, &Edge::to, &Edge::from, &Edge::emission),
      gpu.memory().Scratch<int32_t>((scores.frames + 1) * graphs.all_states)};
  const LaunchShape shape = PlaceValues(gpu, graphs, scores.batch, sweep.spilled);
  gpu.Launch(FindBestPath, shape, scores, graphs, sweep, results);
}

}  // namespace cairn::ops::cuda
