"""An AMQP 1.0 application: COMMAND URL ADDRESS ARGUMENT... It prints a JSON list of messages."""

import json
import sys
import uuid
from urllib.parse import unquote, urlsplit

import proton
import proton.reactor
from proton.utils import BlockingConnection

FIELDS = [
    "durable", "priority", "ttl", "id", "user_id", "address", "subject", "reply_to", "correlation_id",
    "content_type", "content_encoding", "expiry_time", "creation_time", "group_id", "group_sequence",
    "reply_to_group_id", "body", "inferred",
]
SECTIONS = ["instructions", "annotations", "properties"]


def build(arguments):
    return eval(f"Message({arguments})", {**vars(proton), "UUID": uuid.UUID})


def typed(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{typed(k)}: {typed(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(typed, value)) + "]"
    return repr(bytes(value) if isinstance(value, memoryview) else value)


def describe(message):
    unset = proton.Message()
    fields = {f: typed(getattr(message, f)) for f in FIELDS if getattr(message, f) != getattr(unset, f)}
    for section in SECTIONS:
        for key, value in (getattr(message, section) or {}).items():
            fields[f"{section}.{key}"] = typed(value)
    return fields


def recoded(message):
    copy = proton.Message()
    copy.decode(message.encode())
    return copy


def take(receiver):
    message = receiver.receive()
    receiver.accept()
    return message


def send(connection, address, *messages):
    sender = connection.create_sender(address)
    for arguments in messages:
        sender.send(build(arguments))
    return []


def receive(connection, address, count):
    receiver = connection.create_receiver(address, credit=0)
    return [take(receiver) for _ in range(int(count))]


class Temporary(proton.reactor.ReceiverOption):
    def apply(self, receiver):
        receiver.source.expiry_policy = proton.Terminus.EXPIRE_WITH_LINK
        receiver.source.capabilities.put_object(proton.Array(proton.UNDESCRIBED, proton.Data.SYMBOL, proton.symbol("temporary-queue")))


def request(connection, address, arguments):
    replies = connection.create_receiver(None, dynamic=True, options=Temporary())
    message = build(arguments)
    message.reply_to = replies.link.remote_source.address
    connection.create_sender(address).send(message)
    return [take(replies)]


def respond(connection, address, arguments):
    question = take(connection.create_receiver(address, credit=0))
    answer = build(arguments)
    answer.correlation_id = question.correlation_id or question.id
    connection.create_sender(question.reply_to).send(answer)
    return [question]


def main(command, url, address, *arguments):
    if command == "describe":
        return [recoded(build(a)) for a in arguments]
    url = urlsplit(url)
    options = {"allowed_mechs": "ANONYMOUS"}
    if url.username:
        options = {"allowed_mechs": "PLAIN", "allow_insecure_mechs": True, "user": url.username, "password": url.password}
    if url.path.strip("/"):
        options["virtual_host"] = "vhost:" + unquote(url.path[1:])
    connection = BlockingConnection(f"amqp://{url.hostname}:{url.port}", **options)
    messages = {"send": send, "receive": receive, "request": request, "respond": respond}[command](connection, address, *arguments)
    connection.close()
    return messages


json.dump([describe(m) for m in main(*sys.argv[1:])], sys.stdout)
