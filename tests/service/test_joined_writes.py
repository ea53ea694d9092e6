"""Joining an answer's writes changes how many there are, and nothing else."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from compile_cache_service.joined_writes import JoiningTransport

NEXT_TURN = None


class Wire:
    def __init__(self):
        self.writes, self.is_closed = [], False

    def write(self, data):
        assert not self.is_closed
        self.writes.append(data)

    def writelines(self, pieces):
        self.write(b"".join(pieces))

    def close(self):
        self.is_closed = True

    def is_closing(self):
        return self.is_closed


def sent(steps, *, closes=False):
    async def send():
        transport = JoiningTransport(wire)
        for step in steps:
            if step is NEXT_TURN:
                await asyncio.sleep(0)
            else:
                transport.write(step)
        if closes:
            transport.close()
        await asyncio.sleep(0)

    wire = Wire()
    asyncio.run(send())
    return wire.writes


def test_a_head_goes_with_its_body_but_does_not_wait_for_a_slow_one():
    assert sent([b"head", b"body"]) == [b"headbody"]
    assert sent([b"head", NEXT_TURN, b"body"]) == [b"head", b"body"]


@given(
    st.lists(st.none() | st.binary(max_size=4).flatmap(lambda b: st.sampled_from([b, b * 600]))),
    st.booleans(),
)
def test_every_byte_arrives_in_order(steps, closes):
    assert b"".join(sent(steps, closes=closes)) == b"".join(filter(None, steps))
