import { connect } from "amqplib";
import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../support/client.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { serve } from "../support/serve.ts";

const KILLS = Number(process.env.KILLS ?? 6);
const IN_FLIGHT = 200;

/** Some are large, so that the journal turns over and the backlog leaves memory. */
function bodyFor(id: number): Buffer {
  const size = id % 200 === 0 ? 300_000 : id % 7 === 0 ? 20_000 : 10 + (id % 300);
  return Buffer.alloc(size, `${id};`);
}

/** What the clients know. `work` is consumed all along, and `backlog` only at the end. */
class Ledger {
  lastId = 0;
  readonly confirmed: number[] = [];
  readonly seen = { work: new Set<number>(), backlog: new Set<number>() };
  readonly faults: string[] = [];

  /** Returns a consumer for one life of the broker. */
  reader(queue: "work" | "backlog") {
    let previous = 0;
    return ({ content, fields, properties }) => {
      const id = Number(properties.messageId);
      if (!content.equals(bodyFor(id))) this.faults.push(`${id} in ${queue} is corrupt`);
      if (id <= previous) this.faults.push(`${id} in ${queue} came after ${previous}`);
      if (this.seen[queue].has(id) && !fields.redelivered) this.faults.push(`${id} lacks its redelivered flag`);
      this.seen[queue].add((previous = id));
    };
  }
}

async function start(dataDir: string, ledger: Ledger) {
  const node = await serve(dataDir);
  onTestFinished(() => node.stop("SIGKILL").then(() => {}));
  const connection = (await connect(node.amqpUrl)).on("error", () => {});
  const channel = await connection.createConfirmChannel();
  for (const queue of ["work", "backlog"]) {
    await channel.assertQueue(queue);
    await channel.bindQueue(queue, "amq.fanout", "");
  }
  const read = ledger.reader("work");
  await channel.prefetch(IN_FLIGHT);
  await channel.consume("work", (message) => {
    read(message);
    channel.ack(message);
  });
  const closed = new Promise((resolve) => connection.on("close", resolve));
  return { node, channel, closed };
}

test("nothing confirmed is lost when the broker is killed under load, again and again", async () => {
  const dataDir = await scratchFolder();
  const ledger = new Ledger();
  for (let round = 0; round < KILLS; round++) {
    const { node, channel, closed } = await start(dataDir, ledger);
    const killAt = ledger.confirmed.length + 500 + ((round * 7919) % 12_000);
    const publish = () => {
      const id = ++ledger.lastId;
      channel.publish("amq.fanout", "", bodyFor(id), { persistent: true, messageId: `${id}` }, (error) => {
        if (error) return;
        if (ledger.confirmed.push(id) < killAt) publish();
        else node.child.kill("SIGKILL");
      });
    };
    for (let count = 0; count < IN_FLIGHT; count++) publish();
    await closed;
    expect(await node.exited).toMatchObject({ signal: "SIGKILL" });
    expect(ledger.confirmed.length).toBeGreaterThanOrEqual(killAt);
    expect(node.logs.filter(({ level }) => level === "error")).toEqual([]);
  }

  const { node, channel } = await start(dataDir, ledger);
  await channel.consume("backlog", ledger.reader("backlog"), { noAck: true });
  const last = ++ledger.lastId;
  channel.publish("amq.fanout", "", bodyFor(last), { messageId: `${last}` });
  for (const seen of Object.values(ledger.seen)) {
    await eventually(() => expect(seen.has(last)).toBe(true));
    expect(ledger.confirmed.filter((id) => !seen.has(id))).toEqual([]);
  }
  expect(ledger.faults).toEqual([]);
  expect(node.logs.filter(({ level }) => level === "error")).toEqual([]);
});
