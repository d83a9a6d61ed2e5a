import { openTransaction } from "../clients/amqp091.ts";
import { declare, ONE_CONSUMER, QUEUE_TYPES } from "../definitions.ts";
import type { Ledger } from "../ledger.ts";
import type { Traffic, Visit } from "../traffic.ts";

/** A transaction publishes to a queue of each type, or is rolled back. Consumers ack in transactions too. */
export default async function transactions(traffic: Traffic) {
  const ledgers: Ledger[] = [];
  for (const type of QUEUE_TYPES) {
    const queue = await declare(traffic, `transacted-${type}`, type, ONE_CONSUMER);
    const ledger = traffic.ledger(queue, { repeats: "marked", order: "strict" });
    ledgers.push(ledger);
    traffic.keepConnected(`a consumer of ${queue}`, (visit) => consume(visit, ledger));
  }
  traffic.keepConnected("the publisher of transactions", async (visit) => {
    const channel = await openTransaction(visit);
    await traffic.repeat(visit, async () => {
      const batch = [...ledgers, ...ledgers].map((ledger) => ({ ledger, ...ledger.next() }));
      const isWithdrawn = traffic.random.chance(0.2);
      const answer = (outcome) => batch.forEach(({ ledger, id }) => ledger.answer(id, outcome));
      if (isWithdrawn) answer("withdrawn");
      try {
        for (const { ledger, body } of batch) channel.sendToQueue(ledger.name, body, { persistent: true });
        await (isWithdrawn ? channel.rollback() : channel.commit());
        answer("confirmed");
      } finally {
        answer("in-doubt");
      }
    });
  });
}

async function consume(visit: Visit, ledger: Ledger) {
  const channel = await openTransaction(visit);
  const ack = async (message, id?: number) => {
    channel.ack(message);
    await channel.commit();
    if (id !== undefined) ledger.settle(id);
  };
  let acks = Promise.resolve();
  await channel.prefetch(10);
  await channel.consume(ledger.name, (message) => {
    if (!message) return visit.end("cancelled");
    const id = ledger.receive(message.content, message.fields.redelivered);
    acks = acks.then(() => ack(message, id)).catch(visit.end);
  });
}
