"""The E-step of a flat model over any rows: encoded once where they fit, and else in each pass."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.data.row_spec import NUMPY_CELLS
from expfam.data.threads import reduce_all
from expfam.latent.flat.layout import Form
from expfam.latent.flat.rows import Encoded, NotFlat
from expfam.latent.smoothing import Smoother

MOST_KEPT = 24 * 2**20  # bytes of encoded rows
WORTH_SHARING = 3e-4  # seconds of a pass, from which threads divide it
PIECE_SECONDS = 0.01  # of one thread's work at a time


def _total(sums: list[Floats]) -> Floats:
    total: Floats = np.sum(sums, axis=0)
    return total


def _sums_of_block(form: Form, point: Floats, block: Block) -> Floats:
    block = form.encoded(block)
    if not form.layout.in_sequences:
        return form.over(block).mix(point)

    def summarise(rows: Block, shares: Floats, of_chain: Floats, _: Bools | None) -> Floats:
        sums = form.over(rows).weigh(point, shares)
        sums[: len(of_chain)] = of_chain
        return sums

    states = point[: form.layout.n_states]
    smoother = Smoother.of_vector(states, partial(form.write_scores, point), 2 * NUMPY_CELLS)
    return smoother.weigh(block, summarise, _total)


def _census_of(form: Form, block: Block) -> Floats:
    return form.layout.encoder.encoded(block).census


class Passes:
    """Over a reader's rows, or over one block. NotFlat if they do not suit the kernels."""

    def __init__(self, form: Form, rows: Reader | Block) -> None:
        self._form, self._rows = form, rows
        layout = form.layout
        self.pieces: list[Block] | None = None  # the encoded rows, where they are kept
        census: Floats | None
        if isinstance(rows, Block):
            block, census = self._encoded(rows)
            self.pieces = [block]
        elif self._can_keep(rows):
            found = rows.collect(self._encoded)
            census = _total([each.census for each in found])
            self.pieces = [piece for each in found for piece in self._cut(each.block, rows)]
        else:
            census = rows.fold(partial(_census_of, form), _total, True)
        if census is None or not 1e-100 < census[0] < 1e100:
            raise NotFlat
        self.tally, self.has_every_column = census[:3], bool(census[3:].all())
        if self.pieces is None:
            n_rows = rows.n_rows or census[0]
        else:
            n_rows = sum(piece.n_rows for piece in self.pieces)
        self.seconds = float(1e-6 + n_rows * layout.seconds_per_row)

    def _can_keep(self, rows: Reader) -> bool:
        if not rows.in_memory or rows.head is None:
            return False
        encoder, data = self._form.layout.encoder, rows.head
        size = data.shape[0] * encoder.bytes_per_row(data)
        if size > MOST_KEPT and not (encoder.gaussian or encoder.in_sequences):
            # Equal rows are kept as one, and the first show how many are.
            first = Block(data.box((slice(0, NUMPY_CELLS // rows.width + 1),)), None, np.inf, int)
            size = size * self._encoded(first).block.n_rows // first.n_rows
        return size <= MOST_KEPT

    def _encoded(self, block: Block) -> Encoded:
        encoder = self._form.layout.encoder
        block, census = encoder.encoded(block)
        return Encoded(encoder.collapsed(block), census)

    def _cut(self, block: Block, rows: Reader) -> list[Block]:
        """Into pieces for the threads, by the work that they take."""
        seconds = block.n_rows * self._form.layout.seconds_per_row
        is_alone = block.n_rows == rows.n_rows
        if block.edges is not None or seconds < (WORTH_SHARING if is_alone else PIECE_SECONDS):
            return [block]
        count = min(2 * int(1 + seconds / PIECE_SECONDS / 2), block.n_rows)
        cuts = np.linspace(0, block.n_rows, count + 1).astype(int).tolist()
        return [block.part(slice(start, stop)) for start, stop in pairwise(cuts)]

    @property
    def only_block(self) -> Block | None:
        """All the rows, where one thread is to make every pass over them."""
        if self.pieces is None or len(self.pieces) > 1:
            return None
        is_alone = isinstance(self._rows, Block) or self.seconds < WORTH_SHARING
        return self.pieces[0] if is_alone else None

    def sums(self, point: Floats) -> Floats:
        """One pass."""
        of_block, pieces, rows = partial(_sums_of_block, self._form, point), self.pieces, self._rows
        if pieces is None:
            assert isinstance(rows, Reader)
            sums = rows.fold(of_block, _total, True)
            assert sums is not None
            return sums
        if len(pieces) == 1:
            return of_block(replace(pieces[0], workers=rows.workers))
        return reduce_all(len(pieces), lambda i: of_block(pieces[i]), _total, rows.workers)
