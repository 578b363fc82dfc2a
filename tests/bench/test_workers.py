from mmair.bench.workers import OUT_OF_TIME, Failure, isolated
from tests.bench.jobs import job


def test_a_job_that_fails_costs_only_itself():
    jobs = ["first", "raise", "outlast a limit that has ended", "hang", "crash", "last"]
    first, raised, outlasted, hung, crashed, last = dict(isolated(job, jobs)).values()
    assert raised.message.startswith("ValueError at jobs.py") and "as asked" in raised.message
    assert hung == Failure("stopped at a time limit of 0.2 s")
    assert crashed == Failure("its process ended with status 3")
    # A process is replaced only when it must be.
    assert first == outlasted != last and isinstance(last, int)


def test_no_job_starts_after_the_time_is_up():
    assert dict(isolated(job, "ab", total_seconds=0)) == {"a": OUT_OF_TIME, "b": OUT_OF_TIME}
