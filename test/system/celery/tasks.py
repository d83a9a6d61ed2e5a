import os
import time

from celery import Celery

app = Celery("tasks", broker=os.environ["AMQP_URL"], backend="rpc://")
# With a prefetch of one, a task that waits for its ETA blocks all others unless the worker can raise the limit.
app.conf.worker_prefetch_multiplier = 1


@app.task
def add(left, right):
    return left + right


@app.task
def now():
    return time.time()


@app.task(bind=True, max_retries=5)
def succeed_on_third_try(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0.05)
    return task.request.retries


@app.task
def fail():
    raise ValueError("as intended")
