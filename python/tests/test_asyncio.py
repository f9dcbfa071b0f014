"""`async with`."""

import asyncio
import os

import pytest
from harness import DIRECT, EACH_KIND, POSTGRES, SQLITE, is_free, until

import dblock


@pytest.mark.on(*EACH_KIND)
def test_many_tasks_take_turns_with_few_descriptors(locker):
    inside, descriptors = [], []

    @locker.named("a")
    async def work(number):
        inside.append(number)
        await asyncio.sleep(0)
        descriptors.append(len(os.listdir("/dev/fd")))
        assert inside == [number]
        return inside.pop()

    async def main():
        return await asyncio.gather(*map(work, range(100)))

    before = len(os.listdir("/dev/fd"))
    assert asyncio.run(main()) == list(range(100))
    assert max(descriptors) < before + 30


def test_a_cancelled_wait_leaves_nothing(db, locker, caplog):
    caplog.set_level("INFO", "dblock")

    async def main():
        waiter = asyncio.create_task(locker.named("a", wait="forever").__aenter__())
        # The loop runs meanwhile.
        await asyncio.to_thread(until, lambda: "waiting for" in caplog.text)
        waiter.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await waiter
        return caught

    with db.connect() as other, other.named("a"):
        _traceback = asyncio.run(main())
    locker.close()
    assert locker.status() == [] and is_free(locker, "a")
    if db.server in DIRECT:
        locker.close()
        until(lambda: not db.sessions())


@pytest.mark.on(POSTGRES, SQLITE)
def test_a_cancellation_at_any_moment_leaks_no_lock(locker):
    async def hold():
        async with locker.named("a"):
            await asyncio.sleep(0.002)

    async def main():
        tasks = []
        for step in range(60):
            tasks.append(asyncio.create_task(hold()))
            await asyncio.sleep(step / 2000)
            tasks[-1].cancel()
        await asyncio.wait(tasks)
        async with locker.named("a", wait=30):
            return [task.cancelled() for task in tasks]

    assert any(asyncio.run(main()))


@pytest.mark.on(SQLITE)
def test_a_cancelled_job_has_failed(locker):
    @locker.named("a").once("v1")
    async def job(is_cancelled):
        if is_cancelled:
            asyncio.current_task().cancel()
        await asyncio.sleep(0)
        return "ran"

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(job(True))
    assert [asyncio.run(job(False)) for _ in "ab"] == ["ran", None]
    assert [run.outcome for run in locker.history()] == ["succeeded", "failed"]


def test_a_loss_stops_the_block_and_not_the_task(db, locker):
    async def main():
        with pytest.raises(dblock.Lost, match="was lost"):
            async with locker.named("a"):
                db.take_away("a")
                await asyncio.sleep(60)
                pytest.fail("the block went on")
        await asyncio.sleep(0.01)
        return getattr(asyncio.current_task(), "cancelling", int)()

    assert asyncio.run(main()) == 0


@pytest.mark.on(SQLITE)
def test_a_release_inside_the_block_is_no_loss(locker):
    async def main():
        async with locker.named("a") as held:
            await asyncio.sleep(0)
            held.release()
            await asyncio.sleep(0.05)
        return "went on"

    assert asyncio.run(main()) == "went on"
