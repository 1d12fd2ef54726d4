import pytest

from bendlab.engine.deadline import Deadline
from bendlab.engine.errors import InputError
from bendlab.engine.tasks import run_to_completion
from bendlab.lab.state.jobs import Job


def test_job_continues_after_an_expired_deadline():
    def compute():
        yield
        return 7

    job = Job(compute())
    assert run_to_completion(job.resume(Deadline(0))) is None
    assert run_to_completion(job.resume()) == 7


@pytest.mark.parametrize("error_type", [InputError, MemoryError, ZeroDivisionError])
def test_failed_job_raises_its_error_on_every_resume(error_type):
    def fail():
        yield
        raise error_type("failed")

    job = Job(fail())
    for _ in range(2):
        with pytest.raises(error_type, match="failed"):
            run_to_completion(job.resume(Deadline(5)))
