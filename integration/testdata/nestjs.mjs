// A NestJS service on NATS, and a client on RabbitMQ. Each is given its broker's URL and no other setting.
import "reflect-metadata";
import { Controller, Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ClientProxyFactory, EventPattern, MessagePattern, RpcException, Transport } from "@nestjs/microservices";
import { interval, lastValueFrom, take, timeout, toArray } from "rxjs";

async function serve(url) {
  const created = [];
  const handlers = [
    [MessagePattern("orders.find"), (id) => ({ id, customer: "Zoë" })],
    [MessagePattern("orders.watch"), () => interval(20).pipe(take(3))],
    [MessagePattern("orders.cancel"), () => { throw new RpcException("already shipped"); }],
    [EventPattern("orders.created"), (id) => { created.push(id); }],
    [MessagePattern("orders.list"), () => created],
    [MessagePattern("double"), (n) => 2 * n],
    [MessagePattern({ role: "math", cmd: "sum" }), (terms) => terms.reduce((a, b) => a + b)],
  ];
  // Node has no syntax for decorators, so they are called.
  class Handlers {}
  handlers.forEach(([decorate, handler], i) => {
    Handlers.prototype[`handle${i}`] = handler;
    decorate(Handlers.prototype, `handle${i}`, { value: handler });
  });
  Controller()(Handlers);
  class Service {}
  Module({ controllers: [Handlers] })(Service);
  const service = await NestFactory.createMicroservice(Service, { transport: Transport.NATS, options: { servers: [url] } });
  await service.listen();
  await service.unwrap().flush();
  console.log("listening");
}

const connect = (url, queue) => ClientProxyFactory.create({ transport: Transport.RMQ, options: { urls: [url], queue } });
const answers = (client, pattern, data) => lastValueFrom(client.send(pattern, data).pipe(timeout(30_000), toArray()));
const show = (name, value) => console.log(`${name}: ${JSON.stringify(value)}`);

async function emit(url) {
  const orders = connect(url, "orders");
  for (const id of [1, 2, 3]) await lastValueFrom(orders.emit("orders.created", id));
  await orders.close();
}

async function call(url) {
  const orders = connect(url, "orders"), math = connect(url, "math");
  show("find", await answers(orders, "orders.find", 7));
  show("watch", await answers(orders, "orders.watch", {}));
  show("cancel", await answers(orders, "orders.cancel", 7).catch((error) => error));
  show("list", await answers(orders, "orders.list", {}));
  show("sum", await answers(math, { role: "math", cmd: "sum" }, [1, 2, 3]));
  const doubles = await Promise.all(Array.from({ length: 200 }, (_, n) => answers(math, "double", n)));
  show("right doubles", doubles.filter(([double], n) => double === 2 * n).length);
  await Promise.all([orders.close(), math.close()]);
}

await { serve, emit, call }[process.argv[2]](process.argv[3]);
