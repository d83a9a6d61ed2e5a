import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "amqplib";
import { startCluster } from "./cluster.js";
import { startTraffic } from "./traffic.js";

console.log("Starting etcd and the nodes a, b and c");
const { nodes, stop } = await startCluster();

// A classic queue is mirrored by a policy, and a quorum queue is asked for when it is declared.
const reply = await fetch(`${nodes.a.httpUrl}/api/policies/%2F/mirror`, {
  method: "PUT",
  headers: { authorization: `Basic ${btoa("guest:guest")}`, "content-type": "application/json" },
  body: JSON.stringify({ pattern: "^mirrored$", definition: { "ha-mode": "all" } }),
});
if (!reply.ok) throw new Error(await reply.text());
const setup = await connect(nodes.a.amqpUrl);
const channel = await setup.createChannel();
await channel.assertQueue("quorum", { arguments: { "x-queue-type": "quorum" } });
await channel.assertQueue("mirrored");
await setup.close();

console.log("Node a leads both queues. The client is connected to node c\n");
const connection = await connect(nodes.c.amqpUrl, { noDelay: true });
const streams = [await startTraffic(connection, "quorum"), await startTraffic(connection, "mirrored")];

async function watch() {
  for (let count = 0; count < 4; count++) {
    await sleep(500);
    console.log(`  ${streams[0].report().padEnd(48)}${streams[1].report()}`);
  }
}

await watch();
console.log("\nkill -9 of node a\n");
process.kill(nodes.a.pid, "SIGKILL");
await watch();

console.log();
for (const stream of streams) console.log(await stream.finish());
await connection.close();
await stop();
