"""The C++ client, when std::bad_alloc or a thread's cancellation ends a command halfway."""
import pytest
from cpp_programs import PROGRAMS, build
from harness import ONE, PUPPET


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(PROGRAMS / "interrupted_client.cpp", tmp_path_factory.mktemp("cpp") / "client")


@pytest.fixture
def pool(sandbox):
    # ASan does not see a cancellation unwind the stack, and trips over the marks that are left.
    # This keeps them off the stack.
    sandbox.env["ASAN_OPTIONS"] += ":detect_stack_use_after_return=1"
    sandbox.write("wait.sh", "touch begun; until [ -e cancelled ]; do sleep 0.01; done; echo old")
    return sandbox.serve(*ONE, "--wait-timeout", "30s", "--", *PUPPET)


@pytest.mark.parametrize("way", ["starved call", "starved lease"])
def test_whichever_allocation_fails_the_next_call_gets_its_own_reply(sandbox, pool, program, way):
    replies = sandbox.run(program, way).stdout.splitlines()
    assert len(replies) > 3 and set(replies) == {"mine"}


def test_a_cancelled_call_does_not_answer_the_next(sandbox, pool, program):
    assert sandbox.run(program, "cancelled call").stdout == "mine\n"


def test_a_cancelled_send_ends_its_lease(sandbox, pool, program):
    assert sandbox.run(program, "cancelled send").stdout == "DISCONNECTED\n"
    pool.await_status(retirements=1)


def test_a_cancelled_transaction_has_its_worker_replaced(sandbox, pool, program):
    assert sandbox.run(program, "cancelled transaction").stdout == "mine\n"
    assert pool.retired("holder_failed") == 1


def test_a_cancellation_waits_for_a_lease_to_be_checked_in(sandbox, pool, program):
    assert sandbox.run(program, "cancelled checkin").stdout == "mine\n"
    assert pool.status()["retirements"] == 0
