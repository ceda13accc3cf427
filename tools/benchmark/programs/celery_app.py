"""Celery's side of the small jobs. Run as a script, it prints how many it gets done in a second."""

import os
import sys
import time

from celery import Celery

REDIS = f"redis+socket://{os.environ['REDIS_SOCKET']}"
app = Celery("celery_app", broker=REDIS, backend=REDIS)
app.conf.worker_prefetch_multiplier = 64


def same(value: int) -> int:
    return value


echo = app.task(same, name="echo")

if __name__ == "__main__":
    numbers = list(range(int(sys.argv[1])))
    echo.delay(0).get()
    began = time.perf_counter()
    results = [echo.delay(number) for number in numbers]
    if [result.get(interval=0.01) for result in results] != numbers:
        sys.exit("wrong results")
    print(len(numbers) / (time.perf_counter() - began))
