import { EventEmitter, once } from "node:events";
import amqplib from "amqplib";
import { startBroker } from "leveret";
import { startOrderService } from "./order-service.js";
import { startTextSender } from "./text-sender.js";
import { declareTopology } from "./topology.js";

const NOTIFICATIONS = [
  { order: 1, via: "sms", to: "+1 202 555 0101", text: "The courier is at your door.", expiresInMs: 100 },
  { order: 2, via: "sms", to: "+1 202 555 0102", text: "Your order has shipped." },
  { order: 3, via: "email", to: "customer@example.com", text: "Here is your receipt." },
  { order: 4, via: "pigeon", to: "the loft", text: "Your order has shipped." },
  { order: 5, via: "sms", to: "not a number", text: "Your order has shipped." },
];

/** Stands in for a telephone company. */
function sendText({ order, to, text }) {
  if (!to.startsWith("+")) {
    console.log(`order ${order}: could not text "${to}"`);
    throw new Error("not a telephone number");
  }
  console.log(`order ${order}: texted ${to}: ${text}`);
}

const broker = await startBroker();
const connection = await amqplib.connect(broker.amqpUrl);
const channel = await connection.createChannel();
await declareTopology(channel);

const notify = await startOrderService(connection);
for (const notification of NOTIFICATIONS) {
  try {
    await notify(notification);
    console.log(`order ${notification.order}: confirmed`);
  } catch (error) {
    console.log(`order ${notification.order}: ${error.message}`);
  }
}

const deadLetters = new EventEmitter();
const firstDeadLetter = once(deadLetters, "seen");
await channel.consume("texts.dead", (message) => {
  const [{ reason }] = message.properties.headers["x-death"];
  console.log(`order ${JSON.parse(message.content.toString()).order}: dead letter, ${reason}`);
  channel.ack(message);
  deadLetters.emit("seen");
});

// The sender starts late, after the courier's text has expired, and works until it has given up on the last one.
await firstDeadLetter;
await Promise.all([once(deadLetters, "seen"), startTextSender(connection, sendText)]);

const { messageCount } = await channel.checkQueue("parked");
console.log(`parked by the alternate exchange: ${messageCount}`);

await connection.close();
await broker.close();
