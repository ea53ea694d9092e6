import asyncio
import threading

from compile_cache_service.api.routes.lookup_queue import MAX_BATCH_LOOKUPS, LookupQueue
from compile_cache_service.cache.lookup_batch import LookupRequest
from compile_cache_service.errors import Unavailable
from tests.service.protocol_client import ref


def question(name, namespace="default"):
    return LookupRequest((namespace,), (ref(name),), ())


def behind_a_held_batch(questions, fault=None):
    """Asks "a", then `questions` while that is being answered, then "z". Numbers the batches."""
    began, released, batches = threading.Event(), threading.Event(), []

    def look_up_batch(batch):
        batches.append(batch)
        began.set()
        assert released.wait(60)
        if fault and len(batches) == 1:
            raise fault
        return [(len(batches), each) for each in batch]

    async def ask():
        queue = LookupQueue(look_up_batch)
        futures = [queue.submit(question("a"))]
        assert await asyncio.to_thread(began.wait, 60)
        queue.submit(questions[0]).cancel()
        futures += map(queue.submit, questions)
        released.set()
        answers = await asyncio.gather(*futures, return_exceptions=True)
        return [*answers, await queue.submit(question("z"))]

    return asyncio.run(ask()), batches


def test_no_lookup_takes_an_answer_that_was_begun_before_it_arrived():
    same, elsewhere = question("a"), question("a", "other")
    answers, batches = behind_a_held_batch([same, elsewhere, same])
    assert answers == [(1, same), (2, same), (2, elsewhere), (2, same), (3, question("z"))]
    assert batches[1] == [same, elsewhere]


def test_a_batch_is_bounded():
    questions = [question(str(number)) for number in range(MAX_BATCH_LOOKUPS + 1)]
    answers, batches = behind_a_held_batch(questions)
    assert [asked for _, asked in answers[1:-1]] == questions
    assert list(map(len, batches)) == [1, MAX_BATCH_LOOKUPS, 1, 1]


def test_a_fault_reaches_all_who_wait_and_no_one_later():
    fault = Unavailable("Redis failed")
    assert behind_a_held_batch([question("b")], fault)[0] == [fault, fault, (2, question("z"))]
