import "reflect-metadata";
import { Controller, Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ClientProxyFactory, EventPattern, MessagePattern, RpcException, Transport } from "@nestjs/microservices";
import { firstValueFrom, from, lastValueFrom, toArray } from "rxjs";
import { expect } from "vitest";
import { eventually } from "../support/client.ts";
import { test } from "../support/fixture.ts";

/** Decorators are applied by hand, because the project compiles only syntax that can be erased. */
function createModule(events: string[]) {
  class Calculator {
    sum(numbers: number[]) {
      return numbers.reduce((total, number) => total + number, 0);
    }
    spell(word: string) {
      return from(word);
    }
    refuse() {
      throw new RpcException("refused");
    }
    note(event: string) {
      events.push(event);
    }
  }
  const patterns = { sum: MessagePattern, spell: MessagePattern, refuse: MessagePattern, note: EventPattern };
  for (const [name, Pattern] of Object.entries(patterns)) {
    Pattern(name)(Calculator.prototype, name, Object.getOwnPropertyDescriptor(Calculator.prototype, name));
  }
  Controller()(Calculator);

  class CalculatorModule {}
  Module({ controllers: [Calculator] })(CalculatorModule);
  return CalculatorModule;
}

test("NestJS answers calls, streams, errors and events over its RabbitMQ transport", async ({ broker }) => {
  const events: string[] = [];
  const transport = { transport: Transport.RMQ, options: { urls: [broker.amqpUrl], queue: "calculator" } };
  const service = await NestFactory.createMicroservice(createModule(events), { ...transport, logger: false });
  const caller = ClientProxyFactory.create(transport);
  try {
    await service.listen();
    const sums = [1, 2, 3].map((number) => firstValueFrom(caller.send("sum", [number, 10])));
    expect(await Promise.all(sums)).toEqual([11, 12, 13]);
    expect(await lastValueFrom(caller.send("spell", "hare").pipe(toArray()))).toEqual(["h", "a", "r", "e"]);
    await expect(firstValueFrom(caller.send("refuse", {}))).rejects.toMatchObject({ message: "refused" });
    caller.emit("note", "seen");
    await eventually(() => expect(events).toEqual(["seen"]));
  } finally {
    // oxlint-disable-next-line typescript/await-thenable -- Typed as void, but the RabbitMQ client closes asynchronously.
    await caller.close();
    await service.close();
  }
});
