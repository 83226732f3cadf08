import pytest
import torch
from cairn import ops

from . import references

SYMBOLS = torch.tensor([-(2**31), -1, 0, 7, 2**31 - 1], dtype=torch.int32)


def draw(*shape):
    return SYMBOLS[torch.randint(0, len(SYMBOLS), shape)]


def pairs(a_width, b_width):
    lengths = [torch.tensor([width, width // 2, 0, width]) for width in (a_width, b_width)]
    return draw(4, a_width), lengths[0], draw(4, b_width), lengths[1][[0, 3, 1, 2]]


def unpadded(symbols, lengths):
    return [row[:length] for row, length in zip(symbols.tolist(), lengths, strict=True)]


@pytest.mark.parametrize(
    "widths", [(0, 0), (0, 3), (3, 0), (1, 1), (9, 31), (40, 33), (20, 65), (12, 260)]
)
def test_whole_sequences(backend, widths):
    args = pairs(*widths)
    a, b = unpadded(*args[:2]), unpadded(*args[2:])
    rows = [references.last_row(x, y) for x, y in zip(a, b, strict=True)]

    def result(function, *more, **options):
        return backend.run(function, *args, *more, **options).tolist()

    via_rows = ops.edit_distance_via_next_edit_distance_row
    assert result(ops.edit_distance) == result(via_rows) == [row[-1] for row in rows]
    best = [min(row) for row in rows]
    assert result(ops.optimal_completion_edit_distance) == result(via_rows, True) == best
    filled = [row + row[-1:] * (widths[1] + 1 - len(row)) for row in rows]
    assert result(via_rows, full_row_output=True) == filled

    successors = [*SYMBOLS.tolist(), 3]
    after = [
        [min(references.last_row([*x, s], y)) for s in successors]
        for x, y in zip(a, b, strict=True)
    ]
    assert (
        result(ops.optimal_completion_edit_distance_per_successor, torch.tensor(successors))
        == after
    )
    ended = [after[i] if len(a[i]) == widths[0] else [best[i]] * 6 for i in range(4)]
    via_next = ops.optimal_completion_edit_distance_per_successor_via_next_edit_distance
    assert result(via_next, torch.tensor([successors])) == ended


@pytest.mark.parametrize("optimal", [False, True])
def test_one_step_from_any_row(backend, optimal):
    _, _, b, b_len = pairs(0, 9)
    last, consumed = torch.randint(0, 9, (4, 10)), torch.randint(0, 9, (4,))
    candidates, ended = draw(4, 35), torch.tensor([False, True, False, False])

    def row(i, symbol, stays):
        before = last[i, : b_len[i] + 1].tolist()
        target = unpadded(b, b_len)[i]
        return (
            before
            if stays or ended[i]
            else references.next_row(before, symbol, int(consumed[i]), target)
        )

    rest = (consumed, ended, b, b_len)
    rows = backend.run(ops.next_edit_distance_row, last, candidates[:, 0], *rest)
    for i in range(4):
        expected = row(i, int(candidates[i, 0]), False)
        assert rows[i].tolist() == expected + expected[-1:] * (10 - len(expected))
    # Unlike in RETURNN, -1 is an ordinary symbol unless it is named as the blank.
    for blank in (None, 7):
        reduced = backend.run(
            ops.next_edit_distance_reduce, last, candidates, *rest, optimal, blank
        )
        rows = [[row(i, s, s == blank) for s in candidates[i].tolist()] for i in range(4)]
        assert reduced.tolist() == [[min(r) if optimal else r[-1] for r in own] for own in rows]
