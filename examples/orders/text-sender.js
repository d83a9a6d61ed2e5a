/** Hands each waiting text to `send`, and settles it only when the outcome is known. */
export async function startTextSender(connection, send) {
  const channel = await connection.createChannel();
  // One text at a time. The others stay in the queue, where further senders could take them.
  await channel.prefetch(1);

  await channel.consume("texts", async (message) => {
    if (message === null) throw new Error("the queue of texts was deleted");
    try {
      await send(JSON.parse(message.content.toString()));
      channel.ack(message);
    } catch {
      // The first failure puts the text back in its place. The second sends it to the dead-letter queue.
      channel.reject(message, !message.fields.redelivered);
    }
  });
}
