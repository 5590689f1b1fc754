"""A small AMQP 1.0 broker in memory, which listens on HOST:PORT. The start of an address says what it is:

    queue...        a queue
    bounded-N-...   a queue that rejects more than N messages
    typed...        a queue for links that ask for the capability "queue"
    judge...        a target that gives each message the outcome that its subject names
    starved...      a target that gives no credit
    forbidden...    refused for lack of a right
    refused-C       refused with the condition C
    fatal-C         closes the whole connection with the condition C
    locking...      a queue after Azure Service Bus: see below
    idling...       a queue that detaches a sender after each message, as Service Bus does an idle one

A locking queue takes a message back LOCK seconds after delivering it. That counts as a delivery, as does a detach, and
after ten the message is gone. A release does not count. It answers each settlement, if it is asked to.

No other address exists. To a client that asks for the host "PRODUCT VERSION", it claims to be that.
"""

import collections
import heapq
import itertools
import os
import sys
import threading

from proton import Condition, Delivery, Handler, Message, symbol
from proton.reactor import Container

KNOWN = ("queue", "bounded-", "typed", "judge", "starved", "locking", "idling")
LOCK = 5
DELIVERY_LIMIT = 10


def refusal(terminus):
    if terminus.address.startswith("forbidden"):
        return Condition("amqp:unauthorized-access", "not for you")
    if terminus.address.startswith("refused-"):
        return Condition(terminus.address.partition("-")[2], "by order")
    untyped = terminus.address.startswith("typed") and "queue" not in terminus.capabilities.format()
    if untyped or not terminus.address.startswith(KNOWN):
        return Condition("amqp:not-found", "no node is called " + terminus.address)
    return None


def judge(delivery, encoded):
    """The subject is an outcome, and then for some a condition."""
    message = Message()
    message.decode(encoded)
    outcome, _, condition = message.subject.partition(" ")
    reason = Condition(condition, "by order") if condition else None
    if hasattr(delivery.link, "detach_for"):
        outcome, reason = "detach", delivery.link.detach_for
    if outcome == "ignored":
        return
    if outcome == "detach":
        delivery.link.condition = reason
        delivery.link.close()
        return
    if outcome == "rejected-then-detach":  # when the next message has come, if one does
        outcome, delivery.link.detach_for = "rejected", reason
    delivery.local.condition = reason
    delivery.local.undeliverable = outcome == "undeliverable"
    if outcome != "none":
        delivery.update(Delivery.MODIFIED if outcome == "undeliverable" else getattr(Delivery, outcome.upper()))
    delivery.settle()


def counted(entry):
    """Returns the entry after one more delivery, in a list that is empty at the limit."""
    number, encoded = entry
    message = Message()
    message.decode(encoded)
    message.delivery_count += 1
    return [(number, message.encode())] if message.delivery_count < DELIVERY_LIMIT else []


def locked(encoded):
    message = Message()
    message.decode(encoded)
    message.annotations = {symbol("x-opt-locked-until"): 0}
    return message.encode()


class Timer(Handler):
    def __init__(self, call):
        self.call = call

    def on_timer_task(self, event):
        self.call()


class Broker(Handler):
    def __init__(self, address):
        self.address = address
        self.numbers = itertools.count()
        self.ready = collections.defaultdict(list)  # heaps of (number, bytes), by address
        self.consumers = {}  # for each link, what it holds by tag

    def on_reactor_init(self, event):
        self.container = event.container
        event.container.listen(self.address)
        print("ready", flush=True)

    def on_connection_remote_open(self, event):
        product, _, version = (event.connection.remote_hostname or "").partition(" ")
        if version:
            event.connection.properties = {symbol("product"): product, symbol("version"): version}
        event.connection.open()

    def on_session_remote_open(self, event):
        event.session.open()

    def on_link_remote_open(self, event):
        link = event.link
        asked, given = (link.remote_source, link.source) if link.is_sender else (link.remote_target, link.target)
        if not asked.dynamic and asked.address.startswith("fatal-"):
            event.connection.condition = Condition(asked.address.partition("-")[2], "by order")
            event.connection.close()
            return
        link.condition = None if asked.dynamic else refusal(asked)
        if link.condition:
            given.type = given.UNSPECIFIED
            link.open()
            link.close()
            return
        given.address = f"queue-temporary-{next(self.numbers)}" if asked.dynamic else asked.address
        if given.address.startswith("locking"):
            link.rcv_settle_mode = link.remote_rcv_settle_mode
        link.open()
        if link.is_sender:
            self.consumers[link] = {}
        elif not given.address.startswith("starved"):
            link.flow(50)

    def on_link_flow(self, event):
        self.deliver()

    def on_delivery(self, event):
        delivery, link = event.delivery, event.link
        if link.is_sender:
            if delivery.remote_state == Delivery.ACCEPTED:
                self.consumers.get(link, {}).pop(delivery.tag, None)
                delivery.update(Delivery.ACCEPTED)
                delivery.settle()
            elif delivery.settled and delivery.remote_state == Delivery.RELEASED and delivery.tag in self.consumers.get(link, {}):
                heapq.heappush(self.ready[link.source.address], self.consumers[link].pop(delivery.tag))
                delivery.settle()
                self.deliver()
        elif delivery.readable and not delivery.partial:
            encoded = link.recv(delivery.pending)
            link.advance()
            link.flow(1)
            self.store(delivery, link.target.address, encoded)

    def store(self, delivery, address, encoded):
        if address.startswith("judge"):
            return judge(delivery, encoded)
        if address.startswith("bounded-") and len(self.ready[address]) >= int(address.split("-")[1]):
            delivery.local.condition = Condition("amqp:resource-limit-exceeded", "the queue is full")
            delivery.update(Delivery.REJECTED)
        else:
            heapq.heappush(self.ready[address], (next(self.numbers), encoded))
            delivery.update(Delivery.ACCEPTED)
        delivery.settle()
        if address.startswith("idling"):
            self.container.schedule(0.05, Timer(lambda link=delivery.link: self.detach_idle(link)))
        self.deliver()

    def detach_idle(self, link):
        link.condition = Condition("amqp:link:detach-forced", "the link was idle")
        link.close()

    def deliver(self):
        for link, held in self.consumers.items():
            ready = self.ready[link.source.address]
            while ready and link.credit > 0:
                number, encoded = heapq.heappop(ready)
                tag = link.delivery(str(next(self.numbers))).tag
                held[tag] = (number, encoded)
                if link.source.address.startswith("locking"):
                    encoded = locked(encoded)
                    self.container.schedule(LOCK, Timer(lambda link=link, tag=tag: self.expire(link, tag)))
                link.stream(encoded)
                link.advance()

    def expire(self, link, tag):
        if tag in self.consumers.get(link, {}):
            self.requeue(link.source.address, self.consumers[link].pop(tag))
            self.deliver()

    def requeue(self, address, entry):
        for kept in counted(entry) if address.startswith("locking") else [entry]:
            heapq.heappush(self.ready[address], kept)

    def take_back(self, gone):
        for link in [link for link in self.consumers if gone(link)]:
            for entry in self.consumers.pop(link).values():
                self.requeue(link.source.address, entry)
        self.deliver()

    def on_link_remote_close(self, event):
        self.take_back(lambda link: link == event.link)
        event.link.close()

    def on_session_remote_close(self, event):
        self.take_back(lambda link: link.session == event.session)
        event.session.close()

    def on_connection_remote_close(self, event):
        event.connection.close()

    def on_transport_closed(self, event):
        self.take_back(lambda link: link.connection == event.connection)


def end_with_parent():
    sys.stdin.read()
    os._exit(0)


threading.Thread(target=end_with_parent, daemon=True).start()
Container(Broker(sys.argv[1])).run()
