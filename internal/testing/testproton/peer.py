"""A small AMQP 1.0 broker in memory, which listens on HOST:PORT. The start of an address says what it is:

    queue...        a queue
    bounded-N-...   a queue that rejects more than N messages
    typed...        a queue for links that ask for the capability "queue"
    judge...        a target that gives each message the outcome that its subject names
    starved...      a target that gives no credit
    forbidden...    refused for lack of a right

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

KNOWN = ("queue", "bounded-", "typed", "judge", "starved")


def refusal(terminus):
    if terminus.address.startswith("forbidden"):
        return Condition("amqp:unauthorized-access", "not for you")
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
    if outcome == "ignored":
        return
    if outcome == "detach":
        delivery.link.condition = reason
        delivery.link.close()
        return
    delivery.local.condition = reason
    delivery.local.undeliverable = outcome == "undeliverable"
    if outcome != "none":
        delivery.update(Delivery.MODIFIED if outcome == "undeliverable" else getattr(Delivery, outcome.upper()))
    delivery.settle()


class Broker(Handler):
    def __init__(self, address):
        self.address = address
        self.numbers = itertools.count()
        self.ready = collections.defaultdict(list)  # heaps of (number, bytes), by address
        self.consumers = {}  # for each link, what it holds by tag

    def on_reactor_init(self, event):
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
        link.condition = None if asked.dynamic else refusal(asked)
        if link.condition:
            given.type = given.UNSPECIFIED
            link.open()
            link.close()
            return
        given.address = "queue-temporary-%d" % next(self.numbers) if asked.dynamic else asked.address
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
            if delivery.settled and delivery.remote_state == Delivery.ACCEPTED:
                self.consumers.get(link, {}).pop(delivery.tag, None)
                delivery.settle()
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
        self.deliver()

    def deliver(self):
        for link, held in self.consumers.items():
            ready = self.ready[link.source.address]
            while ready and link.credit > 0:
                number, encoded = heapq.heappop(ready)
                held[link.delivery(str(number)).tag] = (number, encoded)
                link.stream(encoded)
                link.advance()

    def take_back(self, gone):
        for link in [link for link in self.consumers if gone(link)]:
            for entry in self.consumers.pop(link).values():
                heapq.heappush(self.ready[link.source.address], entry)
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
