"""The operators as plain loops, in the precision of their inputs."""

import math

import torch


def lstm(z, weights, mask, c, h, *, start=0, step=1, keeps_h=True, forget_bias=0.0):
    frames = len(z)
    out = [torch.zeros_like(c)] * frames
    for t in range(start, frames, step) if step > 0 else range(frames - 1 - start, -1, step):
        g, i, f, o = (z[t] + h @ weights).chunk(4, -1)
        new_c = (f + forget_bias).sigmoid() * c + g.tanh() * i.sigmoid()
        on = mask[t, :, None] != 0
        out[t] = torch.where(on, o.sigmoid() * new_c.tanh(), 0)
        c, h = torch.where(on, new_c, c), torch.where(on, out[t], h) if keeps_h else out[t]
    return torch.stack(out) if out else z[..., : c.shape[1]], c, h


def lstm_2d(source, target, lengths, v_h, v_v, w, w_att, previous_state, pooling, mask_padding):
    hidden = len(v_h)
    valid = (torch.arange(len(source))[:, None] < lengths)[..., None]
    zero = source.new_zeros(source.shape[1], hidden)
    above = [(zero, state[:, 4 * hidden :]) for state in previous_state[0]]
    grid = []
    for x_target in target:
        y = c = zero
        for s, x_source in enumerate(source):
            a = torch.cat([x_source, x_target], -1) @ w + y @ v_h + above[s][0] @ v_v
            i, f, mix, o = a[:, : 4 * hidden].sigmoid().chunk(4, -1)
            c = (i * a[:, 4 * hidden :].tanh() + f * (mix * above[s][1] + (1 - mix) * c)) * valid[s]
            y = o * c.tanh()
            above[s] = (y, c)
        grid.append(torch.stack([y for y, _ in above]))
    grid = torch.stack(grid)
    left_out = ~valid & (lengths > 0)[:, None] & mask_padding
    if pooling == "last":
        pooled = grid[:, (lengths - 1).clamp(min=0), torch.arange(len(lengths))]
    elif pooling == "average":
        pooled = grid.sum(1) / lengths.clamp(min=1)[:, None]
    elif pooling == "max":
        pooled = grid.masked_fill(left_out, -math.inf).amax(1)
    else:
        energies = ((target @ w_att)[:, None] * grid).sum(-1, keepdim=True)
        pooled = (energies.masked_fill(left_out, -math.inf).softmax(1) * grid).sum(1)
    return pooled, grid


def _reduce(values, groups, count, best):
    member = groups == torch.arange(count)[:, None]
    values = torch.cat(
        [torch.where(member, values, -math.inf), torch.full((count, 1), -math.inf)], 1
    )
    return values.amax(1) if best else values.logsumexp(1)


def _sweep(scores, source, target, origin, count, best=False):
    rows = [torch.where(torch.arange(count) == origin, 0, -math.inf).double()]
    for edge_scores in scores:
        rows.append(_reduce(rows[-1][source] + edge_scores, target, count, best))
    return rows


def _sequences(scores, lengths, edges, weights, ends):
    count = int(max([*ends.flatten(), *edges[:2].flatten()])) + 1
    for b, length in enumerate(lengths):
        source, target, label, _ = edges[:, edges[3] == b].long()
        own = scores[:length, b, label].double() + weights[edges[3] == b]
        yield b, own, source, target, label, count


def baum_welch(costs, lengths, edges, weights, ends):
    fwdbwd = torch.full(costs.shape, math.inf, dtype=torch.float64)
    obs = torch.zeros(costs.shape[:2], dtype=torch.float64)
    for b, own, source, target, label, count in _sequences(-costs, lengths, edges, -weights, ends):
        alphas = _sweep(own, source, target, ends[0, b], count)
        betas = _sweep(own.flip(0), target, source, ends[1, b], count)[::-1]
        total = alphas[-1][ends[1, b]]
        obs[: len(own), b] = -total
        for t in range(len(own) if total > -math.inf else 0):
            through = alphas[t][source] + own[t] + betas[t + 1][target]
            fwdbwd[t, b] = total - _reduce(through, label, costs.shape[2], best=False)
    return fwdbwd, obs


def viterbi(scores, lengths, edges, weights, ends):
    alignment = torch.zeros(scores.shape[:2], dtype=torch.int32)
    totals = torch.zeros(len(lengths), dtype=torch.float64)
    for b, own, source, target, label, count in _sequences(scores, lengths, edges, weights, ends):
        best, state = _sweep(own, source, target, ends[0, b], count, best=True), ends[1, b]
        totals[b] = best[-1][state]
        for t in reversed(range(len(own) if totals[b] > -math.inf else 0)):
            edge = torch.where(target == state, best[t][source] + own[t], -math.inf).argmax()
            alignment[t, b], state = label[edge], source[edge]
    return alignment, totals


def next_row(row, symbol, consumed, b):
    result = [consumed + 1]
    for j, other in enumerate(b):
        result.append(min(row[j + 1] + 1, result[j] + 1, row[j] + (symbol != other)))
    return result


def last_row(a, b):
    row = list(range(len(b) + 1))
    for consumed, symbol in enumerate(a):
        row = next_row(row, symbol, consumed, b)
    return row


def transducer_paths(scores, labels, blank):
    """-log of the sum over the paths of one sequence, from log probabilities (T,U+1,V).

    It goes through the diagonals of equal t + u, on each of which a vector holds all positions.
    """
    frames, positions = scores.shape[:2]
    blanks, u = scores[..., blank], torch.arange(positions)
    says = scores[:, u[:-1], labels.long()]
    never = scores.new_full([1], -1e30)  # With -inf, the gradient of logaddexp would be NaN.
    sums = torch.where(u == 0, 0, never)
    for diagonal in range(frames + positions - 2):
        t = (diagonal - u).clamp(0, frames - 1)
        sums = torch.where(diagonal - u < frames, sums, never)
        by_label = torch.cat([never, sums[:-1] + says[t[:-1], u[:-1]]])
        sums = torch.logaddexp(sums + blanks[t, u], by_label)
    return -(sums[-1] + blanks[-1, -1])


def transducer(logits, lengths, targets, counts, blank=-1, allowed=None):
    """`allowed` (B,T,U+1) marks the cells that a path may use."""
    scores = logits.log_softmax(-1)
    if allowed is not None:
        scores = torch.where(allowed[..., None], scores, -1e30)
    rows = zip(scores, lengths, targets, counts, strict=True)
    return torch.stack([transducer_paths(x[:t, : u + 1], y[:u], blank) for x, t, y, u in rows])


def simple_transducer(encoder, predictor, lengths, targets, counts, blank, alone, with_mean):
    losses = []
    for frames, positions, t, y, u in zip(
        encoder, predictor, lengths, targets, counts, strict=True
    ):
        frames, positions = frames[:t, None], positions[: u + 1].log_softmax(-1)
        scores = (1 - alone - with_mean) * (frames + positions).log_softmax(-1) + alone * positions
        scores = scores + with_mean * (frames + positions.logsumexp(0)).log_softmax(-1)
        losses.append(transducer_paths(scores, y[:u], blank))
    return torch.stack(losses)
