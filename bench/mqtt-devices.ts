import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import mqttPacket from "mqtt-packet";

export interface Crowd {
  readonly count: number;
  /** The devices take these in turn. */
  readonly ports: readonly number[];
  readonly isPersistent: boolean;
}

const PING = mqttPacket.generate({ cmd: "pingreq" });

/** Connects and subscribes all devices at once. One more client pings the first port meanwhile. */
export async function connectCrowd({ count, ports, isPersistent }: Crowd) {
  const packets = Array.from({ length: count }, (_, index) => packetsOf(`device-${index}`, isPersistent));
  const bystander = await connectDevice(ports[0]!);
  let longestWait = 0;
  let isDone = false;
  const pinging = (async () => {
    for (;;) {
      if (isDone) return;
      const sentAt = performance.now();
      bystander.write(PING);
      await once(bystander, "data");
      longestWait = Math.max(longestWait, performance.now() - sentAt);
      await sleep(10);
    }
  })();

  const startedAt = performance.now();
  const devices: Promise<Socket>[] = [];
  for (const [index, own] of packets.entries()) {
    // Linux gives even ports to `connect` and odd ones to `bind`, and searches for long once either kind has run out.
    devices.push(connectDevice(ports[index % ports.length]!, own, index % 2 === 0 ? undefined : "127.0.0.1"));
    if (index % 100 === 0) await setImmediate();
  }
  const sockets = await Promise.all(devices);
  const seconds = (performance.now() - startedAt) / 1000;
  isDone = true;
  await pinging;
  const drop = (): void => [bystander, ...sockets].forEach((socket) => socket.resetAndDestroy());
  return { seconds, longestWait, drop };
}

/** Resolves at its SUBACK. */
export function connectDevice(port: number, packets = packetsOf("bystander", false), localAddress?: string) {
  return new Promise<Socket>((resolve, reject) => {
    const socket = connect({ port, host: "127.0.0.1", ...(localAddress && { localAddress }) }).on("error", reject);
    const expect = (code: number, next: () => void) => (answer: Buffer) =>
      answer.at(-1) === code ? next() : reject(new Error(`a device was answered ${answer.toString("hex")}`));
    const subscribe = (): void =>
      void socket
        .once(
          "data",
          expect(1, () => resolve(socket)),
        )
        .write(packets.subscribe);
    socket.once("data", expect(0, subscribe)).write(packets.connect);
  });
}

function packetsOf(clientId: string, isPersistent: boolean): { connect: Buffer; subscribe: Buffer } {
  const subscriptions = [{ topic: `to/${clientId}`, qos: 1 } as const];
  return {
    connect: mqttPacket.generate({ cmd: "connect", clientId, clean: !isPersistent, keepalive: 60 }),
    subscribe: mqttPacket.generate({ cmd: "subscribe", messageId: 1, subscriptions }),
  };
}
