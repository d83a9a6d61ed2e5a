"""Drives a running worker, and prints what it saw as JSON."""

import json
import time

from tasks import add, app, fail, now, succeed_on_third_try

TIMEOUT = 60
seen = {}

seen["sum"] = add.delay(2, 3).get(TIMEOUT)
seen["retries"] = succeed_on_third_try.delay().get(TIMEOUT)
seen["failure"] = repr(fail.delay().get(TIMEOUT, propagate=False))

sent = time.time()
seen["secondsUntilEta"] = now.apply_async(countdown=0.5).get(TIMEOUT) - sent

for _ in range(3):
    now.apply_async(countdown=3600)
seen["sumBehindEtaTasks"] = add.delay(4, 5).get(TIMEOUT)

worker = {"destination": ["worker@test"], "timeout": TIMEOUT}
seen["ping"] = app.control.ping(**worker)
seen["scheduled"] = len(app.control.inspect(**worker).scheduled()["worker@test"])
app.control.add_consumer("extra", reply=True, **worker)
seen["sumOnAddedQueue"] = add.apply_async((6, 7), queue="extra").get(TIMEOUT)
app.control.shutdown()

print(json.dumps(seen))
