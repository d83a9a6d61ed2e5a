import { setTimeout as sleep } from "node:timers/promises";

/** Sends numbered messages through a queue and reads them back. Nothing here reconnects or sends anything twice. */
export async function startTraffic(connection, queue) {
  const channel = await connection.createConfirmChannel();
  const received = new Set();
  let confirmed = 0;
  let longestWait = 0;
  let isRunning = true;

  await channel.consume(queue, (message) => {
    // A message that was unacked when the leader died comes again, flagged as redelivered.
    received.add(Number(message.content.toString()));
    channel.ack(message);
  });

  async function publish() {
    const sentAt = performance.now();
    channel.sendToQueue(queue, Buffer.from(String(confirmed + 1)), { persistent: true });
    await channel.waitForConfirms();
    confirmed++;
    longestWait = Math.max(longestWait, performance.now() - sentAt);
    await sleep(5);
    if (isRunning) return publish();
  }
  const published = publish();

  return {
    /** The longest wait is since the last report. */
    report() {
      const line = `${queue}: ${confirmed} confirmed, longest wait ${Math.ceil(longestWait)} ms`;
      longestWait = 0;
      return line;
    },
    async finish() {
      isRunning = false;
      await published;
      for (let tries = 0; received.size < confirmed && tries < 500; tries++) await sleep(10);
      const order = [...received].every((number, index) => number === index + 1) ? "in order" : "OUT OF ORDER";
      return `${queue}: ${confirmed} confirmed, ${received.size} received, ${order}`;
    },
  };
}
