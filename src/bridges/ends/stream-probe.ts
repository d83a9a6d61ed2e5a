import { createHash } from "node:crypto";
import type { ClientChannel, Consumer } from "../../protocols/amqp091-client/channel.ts";
import type { ClientConnection } from "../../protocols/amqp091-client/connection.ts";
import { ClientError } from "../../protocols/amqp091-client/errors.ts";
import { asText, field } from "../../protocols/amqp091/field-value.ts";
import { OFFSET_HEADER, readOffsetHeader } from "../../protocols/amqp091/stream-offset.ts";

/** The versions of RabbitMQ before 3.9, which ignore an offset. */
const WITHOUT_STREAMS = /^([0-2]\.|3\.[0-8]\.)/;

export interface PeekedMessage {
  readonly offset: number;
  /** Of its body. */
  readonly checksum: number;
}

/** Finds out about the streams of a broker that tells neither a queue's type nor its id. */
export interface StreamProbe {
  /** Unset if the broker cannot be asked. */
  isStream(queue: string): Promise<boolean | undefined>;
  /** Waits for the first message that a consumer would get from `start`. Resolves to nothing if `signal` aborts. */
  peek(stream: string, start: string, signal: AbortSignal): Promise<PeekedMessage | undefined>;
}

/** RabbitMQ refuses an offset for a queue. */
export function isOffsetRefused(error: unknown): boolean {
  return error instanceof ClientError && error.message.includes(`invalid arg '${OFFSET_HEADER}'`);
}

export function streamProbe(connection: ClientConnection, isLeveret: () => boolean): StreamProbe {
  async function consume(channel: ClientChannel, queue: string, start: string, consumer: Consumer): Promise<void> {
    await channel.request("basic.qos", { prefetchCount: 1 });
    await channel.consume({ queue, arguments: new Map([[OFFSET_HEADER, field.text(start)]]) }, consumer);
  }

  return {
    async isStream(queue) {
      const [product, version = ""] = ["product", "version"].map((key) => asText(connection.serverProperties.get(key)));
      // Leveret gives that name too, but takes an offset for any queue.
      if (product !== "RabbitMQ" || isLeveret()) return undefined;
      if (WITHOUT_STREAMS.test(version)) return false;
      const channel = await connection.openChannel();
      try {
        await consume(channel, queue, "next", { deliver() {}, cancelled() {} });
      } catch (error) {
        if (isOffsetRefused(error)) return false;
        throw error;
      }
      await channel.close();
      return true;
    },

    async peek(stream, start, signal) {
      const channel = await connection.openChannel();
      let giveUp!: () => void;
      try {
        return await new Promise((resolve, reject) => {
          signal.addEventListener("abort", (giveUp = () => resolve(undefined)));
          if (signal.aborted) return giveUp();
          channel.onFailure = reject;
          consume(channel, stream, start, {
            deliver(delivery) {
              const body = delivery.body.bytes.subarray(delivery.bodyStart, delivery.bodyStart + delivery.bodyLength);
              const checksum = createHash("sha256").update(body).digest().readUIntBE(0, 6);
              resolve({ offset: readOffsetHeader(delivery) ?? 0, checksum });
            },
            cancelled: () => reject(new Error(`stream '${stream}' is deleted or down`)),
          }).catch(reject);
        });
      } finally {
        signal.removeEventListener("abort", giveUp);
        await channel.close().catch(() => {});
      }
    },
  };
}
