import { randomUUID } from "node:crypto";

/** Returns a function that tells a customer about an order, and resolves once the broker has taken responsibility. */
export async function startOrderService(connection) {
  const channel = await connection.createConfirmChannel();

  // A mandatory message that reaches no queue comes back, always before its confirm.
  const returned = new Set();
  channel.on("return", (message) => returned.add(message.properties.messageId));

  return async function notify({ order, via, to, text, expiresInMs }) {
    const messageId = randomUUID();
    channel.publish("notifications", via, Buffer.from(JSON.stringify({ order, to, text })), {
      messageId,
      contentType: "application/json",
      persistent: true,
      mandatory: true,
      expiration: expiresInMs,
    });
    await channel.waitForConfirms();
    if (returned.delete(messageId)) throw new Error(`no queue takes "${via}"`);
  };
}
