import numpy as np

from opwright.core.settings import settings
from opwright.runtime.copying import copy_into
from opwright.runtime.thread_pool import thread_pool


def test_a_job_is_shared_although_each_threads_part_is_brief(monkeypatch):
    pool, asked = thread_pool(), []
    run = pool.run
    monkeypatch.setattr(settings(), "threads", 16)
    monkeypatch.setattr(pool, "run", lambda *job: asked.append(job[2]) or run(*job[:2], 1))
    source = np.arange(61 << 14, dtype=np.int32)
    copy_into(target := np.empty_like(source), source)
    assert asked == [16]
    assert np.array_equal(target, source)
