import amqplib from "amqplib";
import { onTestFinished } from "vitest";
import { startBroker } from "../../../../src/index.ts";
import type { Frame } from "../../../support/raw-stomp.ts";

/** A broker with STOMP on both transports, for the length of one test. */
export async function start(options = {}) {
  const broker = await startBroker({ stompPort: 0, wsPort: 0, ...options });
  onTestFinished(() => broker.close());
  const openChannel = async () => (await amqplib.connect(broker.amqpUrl)).on("error", () => {}).createConfirmChannel();
  return { broker, openChannel, urls: { tcp: broker.stompUrl!, ws: broker.wsUrl! } };
}

/** A message's body, an error's title, or a receipt's id. */
export const gist = (frames: Frame[]) =>
  frames.map(({ command, headers, body }) =>
    command === "MESSAGE" ? body : `${command} ${headers.message ?? headers["receipt-id"] ?? headers.version}`,
  );
