import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { EtcdClient } from "../../src/cluster/etcd/client.ts";
import { type EtcdOptions, startEtcd } from "./etcd-server.ts";

export type Etcd = Awaited<ReturnType<typeof startEtcd>>;

/** An etcd for one test, which may ill-treat it. */
export async function ownEtcd(options?: EtcdOptions): Promise<Etcd> {
  const etcd = await startEtcd(options);
  onTestFinished(etcd.close);
  return etcd;
}

/** One etcd for all the tests of a file. It is filled in before the first. */
export function sharedEtcd(): Etcd {
  const etcd = {} as Etcd;
  beforeAll(async () => void Object.assign(etcd, await startEtcd()));
  afterAll(() => etcd.close());
  return etcd;
}

/** A client that is closed when the test ends. */
export function clientOf({ urls }: Pick<Etcd, "urls">, options = {}) {
  const client = new EtcdClient({ endpoints: urls, ...options });
  onTestFinished(() => client.close());
  return client;
}

/** A way to etcd that one test can obstruct, for some nodes alone. */
export async function etcdRelay(url: string) {
  const sockets = new Set<Socket>();
  const relay = {
    url: "",
    /** Sees what a client sends. It may change the request or keep it back, or have all answers on that connection dropped. */
    inspect: undefined as
      | ((text: string, send: (instead?: string) => void, dropAnswers: () => void) => void)
      | undefined,
    isCut: false,
    cut() {
      relay.isCut = true;
      for (const socket of sockets) socket.destroy();
    },
    mend: () => void (relay.isCut = false),
  };
  const server = createServer({ noDelay: true }, (client) => {
    if (relay.isCut) return void client.destroy();
    const upstream = connect({ port: Number(new URL(url).port), host: "127.0.0.1", noDelay: true });
    for (const socket of [client, upstream]) sockets.add(socket.on("error", () => {}));
    upstream.pipe(client);
    client.on("data", (bytes) => {
      const send = (instead?: string) => void upstream.write(instead ?? bytes);
      if (relay.inspect) relay.inspect(bytes.toString(), send, () => void upstream.unpipe(client));
      else send();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  relay.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  onTestFinished(() => {
    relay.cut();
    server.close();
  });
  return relay;
}
