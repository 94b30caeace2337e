"""One token of an LSTM and of a GRU, forwards and backwards, with PyTorch's order of gates.

Each argument is a row of an array, and `row[g]` is a vector of units in its g-th part of H units.
The arguments before the `*` are the sequence's own, and those after it the token's. Between tokens,
the product of the first argument and the recurrent weights is added to the second.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from llvmlite import ir

from seqexp.models.kernels.simd import INT64, Pointer, Vector, sigmoid, tanh


@dataclass(frozen=True)
class Row:
    units: Pointer
    size: ir.Value
    ahead: ir.Value | None = None
    """The distance to the next token's row, which is fetched while the product runs."""

    def __getitem__(self, part: int) -> Vector:
        return self._pointer(part).load()

    def __setitem__(self, part: int, vector: Vector) -> None:
        self._pointer(part).store(vector)

    def fill(self, vectors: Iterable[Vector]) -> None:
        for part, vector in enumerate(vectors):
            self[part] = vector

    def add(self, vectors: Iterable[Vector]) -> None:
        self.fill(self[part] + vector for part, vector in enumerate(vectors))

    def _pointer(self, part: int) -> Pointer:
        pointer = self.units + self.units.builder.mul(self.size, INT64(part))
        if self.ahead is not None:
            (pointer + self.ahead).prefetch()
        return pointer


def lstm_forward(
    h: Row, sums: Row, bias_ih: Row, bias_hh: Row, c: Row,
    *, gates: Row, h_before: Row, kept: Row, y: Row,
) -> None:  # fmt: skip
    """The gates replace the input's projection in `gates`. `kept` gets the old cell."""
    i, f, g, o = (gates[part] + bias_ih[part] + sums[part] for part in range(4))
    i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
    c_before = c[0]
    cell = f.multiply_add(c_before, i * g)
    h_before[0], kept[0], c[0] = h[0], c_before, cell
    h[0] = y[0] = o * tanh(cell)
    gates.fill([i, f, g, o])
    sums.fill(bias_hh[part] for part in range(4))


def lstm_backward(
    d_sums: Row, d_h: Row, d_bias: Row, d_c: Row, *, gates: Row, kept: Row, d_y: Row, d_gates: Row
) -> None:
    i, f, g, o = (gates[part] for part in range(4))
    c_before, d_output = kept[0], d_h[0] + d_y[0]
    squashed = tanh(f.multiply_add(c_before, i * g))
    d_cell = d_c[0] + d_output * o * (1 - squashed * squashed)
    gradients = [
        d_cell * g * i * (1 - i),
        d_cell * c_before * f * (1 - f),
        d_cell * i * (1 - g * g),
        d_output * squashed * o * (1 - o),
    ]
    d_h[0], d_c[0] = d_cell.full(0.0), d_cell * f
    d_gates.fill(gradients)
    d_sums.fill(gradients)
    d_bias.add(gradients)


def gru_forward(
    h: Row, sums: Row, bias_ih: Row, bias_hh: Row, *, gates: Row, h_before: Row, kept: Row, y: Row
) -> None:
    """`gates` is as in the LSTM. `kept` gets what the reset gate multiplies."""
    r, z = (sigmoid(gates[part] + bias_ih[part] + sums[part]) for part in range(2))
    before, recalled = h[0], sums[2]
    n = tanh(r.multiply_add(recalled, gates[2] + bias_ih[2]))
    h_before[0], kept[0] = before, recalled
    h[0] = y[0] = z.multiply_add(before - n, n)
    gates.fill([r, z, n])
    sums.fill(bias_hh[part] for part in range(3))


def gru_backward(
    d_sums: Row, d_h: Row, d_bias: Row,
    *, gates: Row, kept: Row, d_y: Row, d_gates: Row, h_before: Row, d_recurrent: Row,
) -> None:  # fmt: skip
    """The third gate has one gradient on the input's side, and another on the recurrent side."""
    r, z, n = (gates[part] for part in range(3))
    d_output = d_h[0] + d_y[0]
    d_taken = d_output * (1 - z)
    d_n = d_taken * (1 - n * n)
    d_recalled = d_n * r
    d_r, d_z = d_recalled * kept[0] * (1 - r), d_taken * (h_before[0] - n) * z
    d_h[0] = d_output * z
    d_gates.fill([d_r, d_z, d_n])
    d_recurrent.fill([d_r, d_z, d_recalled])
    d_sums.fill([d_r, d_z, d_recalled])
    d_bias.add([d_r, d_z, d_n, d_recalled])


CELLS: dict[str, Callable[..., None]] = {
    cell.__name__: cell for cell in (lstm_forward, lstm_backward, gru_forward, gru_backward)
}
