"""Joined streams read back as plain concatenation would give them, gaps included."""

import contextlib
import itertools
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from brood_engine.core import streams
from brood_engine.core.streams import Layout, Source, Stored
from brood_engine.output.outputs import Outputs
from brood_engine.output.segments import Segments
from brood_keeper.spool import Spool

LIMIT = 1 << 16
sizes = st.sampled_from([0, 1, 700, 1500, 9000, 3 * LIMIT])
trees = st.recursive(
    st.tuples(sizes, st.just([]), st.just(0)),
    lambda children: st.tuples(sizes, st.lists(children, max_size=4), st.sampled_from([0, 0, 5])),
    max_leaves=10,
)


class Builder:
    def __init__(self):
        self.parts, self._ids = {}, itertools.count(1)
        self.outputs = Outputs(Segments(""), lambda worker, *_: self.parts.get(worker, []))

    def build(self, before, children, after):
        """A worker that writes, joins its children, and writes again; and all that it holds."""
        worker = next(self._ids)
        own = bytes((worker * 31 + n) % 251 for n in range(251)) * ((before + after) // 251 + 1)
        spool = Spool(self.outputs.segments.folder(worker), "stdout", LIMIT)
        spool.append(whole := own[:before])
        layout = Layout(Stored(spool.size, spool.inline, tuple(spool.segments)))
        for child in children:
            source, content = self.build(*child)
            if content:
                layout, parts = streams.append(layout, source)
                self.parts.setdefault(worker, []).extend(parts)
            whole += content
        spool.append(late := own[before : before + after])
        spool.close()
        stored = Stored(spool.size, spool.inline, tuple(spool.segments))
        layout = Layout(stored, layout.at, layout.joined, layout.joined_dropped, layout.recent)
        return Source(worker, "stdout", layout), whole + late


@settings(max_examples=150)
@given(trees, st.sampled_from([100, 4096, 1 << 20]), st.floats(0, 1))
def test_every_stored_byte_is_read_at_its_offset_and_the_rest_is_counted(tree, limit, place):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        builder = Builder()
        source, whole = builder.build(*tree)
        read, size = builder.outputs.read, source.layout.size
        offset = stored = 0
        while offset < size:
            start, data = read(source, offset, max(limit, size // 50))
            assert data == whole[start : start + len(data)] and start + len(data) > offset
            offset, stored = start + len(data), stored + len(data)

        assert (size, stored) == (len(whole), len(whole) - source.layout.dropped)
        start, run = read(source, int(place * size), size)
        assert run == whole[start : builder.outputs.end_of_run(source, start)]
        assert whole.endswith(builder.outputs.read_end(source, limit))
