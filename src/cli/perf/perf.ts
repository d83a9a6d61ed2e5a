import { ClientError } from "../../protocols/amqp091-client/errors.ts";
import { parseAddress } from "./address.ts";
import { AmqpDriver } from "./amqp/amqp-driver.ts";
import { Amqp10Driver } from "./amqp/amqp10-driver.ts";
import { type Flags, PerfError, planLoad } from "./load.ts";
import { formatFaults, formatProgress, formatResult } from "./report.ts";
import { runLoad } from "./run.ts";
import { MqttDriver } from "./mqtt/mqtt-driver.ts";
import { StompDriver } from "./stomp/stomp-driver.ts";
import { StreamDriver } from "./stream/stream-driver.ts";

/** Runs `leveret perf` and returns its exit status. */
export async function perf(flags: Flags): Promise<number> {
  // The first signal ends the run tidily. A second one finds no listener, and ends the process.
  const interruption = new AbortController();
  const stopListening = (): void => void process.off("SIGINT", interrupt).off("SIGTERM", interrupt);
  const interrupt = (): void => {
    stopListening();
    interruption.abort();
  };
  process.on("SIGINT", interrupt).on("SIGTERM", interrupt);

  try {
    const address = parseAddress(flags.url, process.env.LEVERET_PERF_PASSWORD);
    const consumerAddress = parseAddress(flags.consumerUrl ?? flags.url, process.env.LEVERET_PERF_PASSWORD);
    const isStreamProtocol = address.url.protocol.startsWith("rabbitmq-stream");
    const load = planLoad(isStreamProtocol ? { ...flags, queueType: "stream" } : flags);
    const isAmqp = address.url.protocol.startsWith("amqp");
    if (flags.amqp10 && !isAmqp) throw new PerfError("--amqp10 needs a --url that starts with amqp:// or amqps://");
    if (flags.batch !== undefined && !isStreamProtocol) throw new PerfError("--batch needs a rabbitmq-stream:// URL");
    if (load.queueType === "stream" && !isAmqp && !isStreamProtocol)
      throw new PerfError("--queue-type stream needs an amqp:// or rabbitmq-stream:// URL");
    const isMqtt = address.url.protocol.startsWith("mqtt");
    const OtherDriver = isStreamProtocol ? StreamDriver : isMqtt ? MqttDriver : StompDriver;
    const Driver = flags.amqp10 ? Amqp10Driver : isAmqp ? AmqpDriver : OtherDriver;
    const result = await runLoad(load, (onFailure) => new Driver(address, load, onFailure, consumerAddress), {
      signal: interruption.signal,
      onProgress: flags.json ? undefined : (progress) => console.log(formatProgress(load, progress)),
    });
    console.log(flags.json ? JSON.stringify(result, undefined, 2) : formatResult(result));
    if (!result.ok) throw new PerfError(formatFaults(result));
    return 0;
  } catch (error) {
    if (!(error instanceof PerfError || error instanceof ClientError)) throw error;
    console.error(`error: ${error.message}`);
    return 1;
  } finally {
    stopListening();
  }
}
