"""Celery's result backend publishes each result, so it cannot run on the router."""

import pytest
from celery import Celery
from redis import Redis, ResponseError
from support import URL


def publishes(server: Redis) -> bool:
    try:
        server.publish("probe", "")
    except ResponseError:
        return False
    return True


def test_result_backend(server: Redis) -> None:
    app = Celery(broker="memory://", backend=URL)
    if not publishes(server):
        # redis-py names the command too; what follows "caused error" is the server's.
        with pytest.raises(ResponseError, match="caused error: .*PUBLISH"):
            app.backend.mark_as_done("task", 42)
        pytest.xfail("the server refuses PUBLISH")

    app.backend.mark_as_done("task", 42)
    result = app.AsyncResult("task")
    assert result.get(timeout=10) == 42
    assert server.ttl("celery-task-meta-task") == pytest.approx(86400, abs=10)
    result.forget()
    assert app.AsyncResult("task").state == "PENDING"
