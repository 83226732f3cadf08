// The gated depthwise convolution. A block takes a tile of one sequence's frames for 32 channels,
// one for each lane, and holds it in shared memory as (frames, 32) floats.
#pragma once

#include "ops/cuda/layers/values.cuh"

namespace cairn::ops::layers {

inline constexpr int kDepthwiseWarps = 4;

// For i below kVector, the sum of factors[k] * signal[i + k] in this lane's channel. A window of
// the signal stays in registers, so that 64 products take 16 reads of shared memory.
__device__ inline Vector Correlate(const float* signal, const float* factors, int count) {
  Vector sums{}, earlier, later;
#pragma unroll
  for (int i = 0; i < kVector; ++i) earlier[i] = signal[i * kWarp + Warp::rank()];
  for (int first = 0; first < count; first += kVector, earlier = later) {
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      later[i] = signal[(first + kVector + i) * kWarp + Warp::rank()];
#pragma unroll
    for (int k = 0; k < kVector; ++k) {
      const float factor = factors[(first + k) * kWarp + Warp::rank()];
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        sums[i] += factor * (i + k < kVector ? earlier : later)[(i + k) % kVector];
    }
  }
  return sums;
}

class DepthwiseTile {
 public:
  static constexpr int kFrames = Depthwise::kTileFrames;

  static constexpr int64_t Blocks(const Depthwise& p) {
    return p.tiles() * CeilDiv(p.channels, kWarp);
  }
  static constexpr int64_t SharedBytes(const Depthwise& p) {
    return 2 * (kFrames + RoundUp(p.taps, kVector)) * kWarp * sizeof(float);
  }

  __device__ explicit DepthwiseTile(const Depthwise& p)
      : p(p),
        index(blockIdx.x / static_cast<int>(CeilDiv(p.channels, kWarp))),
        first_channel(blockIdx.x % static_cast<int>(CeilDiv(p.channels, kWarp)) * kWarp),
        sequence(index / static_cast<int>(CeilDiv(p.frames, kFrames))),
        first_frame(index % static_cast<int>(CeilDiv(p.frames, kFrames)) * kFrames),
        length(p.lengths[sequence] < p.frames ? p.lengths[sequence] : p.frames),
        taps(RoundUp(p.taps, kVector)),
        signal(SharedMemory<float>()),
        weights(signal + (kFrames + taps) * kWarp),
        own(weights + taps * kWarp) {}

  // Calls visit(row, is_real, channel, place in a tile) for each vector of so many frames from
  // `first` on. The row is that of the (batch * frames) arrays, or -1 outside of them.
  template <typename Visit>
  __device__ void ForVectors(int first, int frames, Visit visit) const {
    for (int place = threadIdx.x * kVector; place < frames * kWarp; place += blockDim.x * kVector) {
      const int t = first + place / kWarp, channel = first_channel + place % kWarp;
      const bool exists = t >= 0 && t < p.frames && channel < p.channels;
      visit(exists ? sequence * p.frames + t : -1, exists && t < length, channel, place);
    }
  }

  __device__ void ReadGated(int first, int frames, float* to) const {
    ForVectors(first, frames, [&](int64_t row, bool is_real, int channel, int place) {
      Vector values{};
      if (is_real) {
        values = Load(p.x, 2 * row * p.channels + channel);
        const Vector gates = Load(p.x, (2 * row + 1) * p.channels + channel);
#pragma unroll
        for (int i = 0; i < kVector; ++i) values[i] *= Sigmoid(gates[i]);
      }
      Store(values, to + place);
    });
  }

  __device__ void ReadWeights(bool reversed) const {
    const int channel = first_channel + Warp::rank();
    for (int k = threadIdx.x / kWarp; k < taps; k += kDepthwiseWarps) {
      const bool exists = k < p.taps && channel < p.channels;
      weights[k * kWarp + Warp::rank()] =
          exists ? p.weights[channel * p.taps + (reversed ? p.taps - 1 - k : k)] : 0;
    }
  }

  // Fills `own` with the signal's convolution, after and before a barrier.
  __device__ void Convolve() const {
    __syncthreads();
    for (int t = threadIdx.x / kWarp * kVector; t < kFrames; t += kDepthwiseWarps * kVector) {
      const Vector sums = Correlate(signal + t * kWarp, weights, taps);
#pragma unroll
      for (int i = 0; i < kVector; ++i) own[(t + i) * kWarp + Warp::rank()] = sums[i];
    }
    __syncthreads();
  }

  const Depthwise& p;
  const int index;
  const int first_channel;
  const int sequence;
  const int first_frame;
  const int length;
  const int taps;        // Filled up with zeros to whole vectors.
  float* const signal;   // The tile's frames, and those around them that the taps reach.
  float* const weights;  // By tap.
  float* const own;      // The tile's frames alone.
};

static __global__ void DepthwiseForward(Depthwise p, const float* bias, Reals result) {
  const DepthwiseTile tile(p);
  tile.ReadGated(tile.first_frame - p.frames_before, tile.kFrames + tile.taps, tile.signal);
  tile.ReadWeights(/*reversed=*/false);
  tile.Convolve();
  tile.ForVectors(tile.first_frame, tile.kFrames,
                  [&](int64_t row, bool is_real, int channel, int place) {
                    if (row < 0) return;
                    Vector sums = Load(tile.own + place);
                    const Vector biases = Load(bias + channel);
#pragma unroll
                    for (int i = 0; i < kVector; ++i) sums[i] = is_real ? sums[i] + biases[i] : 0;
                    Store(sums, result, row * p.channels + channel);
                  });
}

// The signal is the result's gradient. Its correlation with the gated values gives the gradient of
// the reversed weights, and that with the reversed weights gives the gated values' gradient.
static __global__ void DepthwiseBackward(Depthwise p, Reals grad_result, Reals grad_x,
                                         float* grad_parts) {
  const DepthwiseTile tile(p);
  const int frames_after = p.taps - 1 - p.frames_before;
  tile.ForVectors(tile.first_frame - frames_after, tile.kFrames + tile.taps,
                  [&](int64_t row, bool is_real, int channel, int place) {
                    Store(is_real ? Load(grad_result, row * p.channels + channel) : Vector{},
                          tile.signal + place);
                  });
  tile.ReadGated(tile.first_frame, tile.kFrames, tile.own);
  tile.ReadWeights(/*reversed=*/true);
  __syncthreads();
  if (const int channel = tile.first_channel + Warp::rank(); channel < p.channels) {
    float* part = grad_parts + tile.index * (p.taps + 1) * p.channels + channel;
    for (int k = threadIdx.x / kWarp * kVector; k < p.taps; k += kDepthwiseWarps * kVector) {
      const Vector sums = Correlate(tile.signal + k * kWarp, tile.own, tile.kFrames);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        if (k + i < p.taps) part[(p.taps - 1 - k - i) * p.channels] = sums[i];
      }
    }
    if (threadIdx.x / kWarp == kDepthwiseWarps - 1) {
      float sum = 0;
      for (int t = 0; t < tile.kFrames; ++t)
        sum += tile.signal[(frames_after + t) * kWarp + Warp::rank()];
      part[p.taps * p.channels] = sum;
    }
  }
  tile.Convolve();
  tile.ForVectors(tile.first_frame, tile.kFrames,
                  [&](int64_t row, bool is_real, int channel, int place) {
                    if (row < 0) return;
                    const int64_t first = 2 * row * p.channels + channel;
                    Vector of_values{}, of_gates{};
                    if (is_real) {
                      const Vector values = Load(p.x, first), gates = Load(p.x, first + p.channels);
                      of_values = Load(tile.own + place);
#pragma unroll
                      for (int i = 0; i < kVector; ++i) {
                        const float gate = Sigmoid(gates[i]);
                        of_values[i] *= gate;
                        of_gates[i] = of_values[i] * values[i] * (1 - gate);
                      }
                    }
                    Store(of_values, grad_x, first);
                    Store(of_gates, grad_x, first + p.channels);
                  });
}

}  // namespace cairn::ops::layers
