/** Declares the exchanges and queues. Declaring what already exists changes nothing, so it is safe at every start. */
export async function declareTopology(channel) {
  // What `notifications` cannot route goes on to `notifications.other`. That takes e-mail, which has no sender yet,
  // and nothing else, so a mistyped key still comes back to its publisher.
  await channel.assertExchange("notifications", "direct", { alternateExchange: "notifications.other" });
  await channel.assertExchange("notifications.other", "direct");
  await channel.assertQueue("parked");
  await channel.bindQueue("parked", "notifications.other", "email");

  // A text that is rejected, or has waited for an hour, moves to `texts.dead`.
  await channel.assertQueue("texts.dead");
  await channel.assertQueue("texts", {
    messageTtl: 60 * 60 * 1000,
    deadLetterExchange: "",
    deadLetterRoutingKey: "texts.dead",
  });
  await channel.bindQueue("texts", "notifications", "sms");
}
