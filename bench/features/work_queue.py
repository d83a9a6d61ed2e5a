"""A work queue as pika's tutorials write it. It prints the number of jobs after each round."""

import json
import sys

import pika

JOBS = 25

with pika.BlockingConnection(pika.URLParameters(sys.argv[1])) as connection:
    channel = connection.channel()
    channel.queue_declare("pika-jobs", durable=True)
    channel.confirm_delivery()
    channel.basic_qos(prefetch_count=10)
    properties = pika.BasicProperties(delivery_mode=2, content_type="application/json")
    while True:
        for order in range(JOBS):
            channel.basic_publish("", "pika-jobs", json.dumps({"order": order, "items": ["tea"]}), properties)
        for _, (method, _, body) in zip(range(JOBS), channel.consume("pika-jobs")):
            json.loads(body)
            channel.basic_ack(method.delivery_tag)
        print(JOBS, flush=True)
