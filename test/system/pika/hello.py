"""Publishes a greeting with a confirm, consumes it, and prints it."""

import sys

import pika

with pika.BlockingConnection(pika.URLParameters(sys.argv[1])) as connection:
    channel = connection.channel()
    channel.queue_declare("hello", durable=True)
    channel.confirm_delivery()
    properties = pika.BasicProperties(delivery_mode=2, headers={"from": "pika"})
    channel.basic_publish("", "hello", "Hello, wörld".encode(), properties, mandatory=True)

    method, properties, body = next(channel.consume("hello"))
    channel.basic_ack(method.delivery_tag)
    channel.cancel()
    print(body.decode(), "from", properties.headers["from"])
    print(channel.queue_declare("hello", passive=True).method.message_count, "left")
