"""A Celery application at its default settings.

    celery_app.py BROKER worker
    celery_app.py BROKER SCENARIO...    prints one line for each scenario
"""

import sys

from celery import Celery, chain, group

PATIENCE = 60

app = Celery("shop", broker=sys.argv[1], backend="rpc://")


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="fail")
def fail():
    raise ValueError("out of stock")


@app.task(name="flaky", bind=True)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries


def plain():
    return add.delay(1, 2).get(PATIENCE)


def failing():
    return repr(fail.delay().get(PATIENCE, propagate=False))


def delayed():
    return add.apply_async((2, 3), countdown=1).get(PATIENCE)


def grouped():
    return group(add.s(n, n) for n in range(5))().get(PATIENCE)


def retried():
    return flaky.delay().get(PATIENCE)


def chained():
    return chain(add.s(1, 1), add.s(10), add.s(100))().get(PATIENCE)


def ping():
    return app.control.ping(timeout=PATIENCE, limit=1)


def revoked():
    result = add.apply_async((3, 4), countdown=5)
    result.revoke()
    result.get(PATIENCE, propagate=False)
    return result.state


if __name__ == "__main__":
    if sys.argv[2] == "worker":
        app.worker_main(["worker", "--concurrency=1", "--hostname=worker@test", "--loglevel=info"])
    else:
        for name in sys.argv[2:]:
            print(name, globals()[name](), flush=True)
