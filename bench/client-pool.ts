import { RawClient } from "../test/support/raw-client.ts";

const CLIENTS = 8;

/** One round of work. `index` counts the rounds of all clients. */
export type Round = (client: RawClient, index: number) => Promise<unknown>;

/** Eight connections that repeat a round of work. Each has at most one round under way. */
export class ClientPool {
  readonly #clients: RawClient[];

  static async open(url: string): Promise<ClientPool> {
    return new ClientPool(await Promise.all(Array.from({ length: CLIENTS }, () => RawClient.open(url))));
  }

  private constructor(clients: RawClient[]) {
    this.#clients = clients;
  }

  /** Returns rounds per second. */
  repeat(count: number, round: Round): Promise<number> {
    return this.#rate((index) => index < count, round);
  }

  /** Returns rounds per second, after a warm-up of half as long. */
  async repeatFor(seconds: number, round: Round): Promise<number> {
    const rateFor = (milliseconds: number): Promise<number> => {
      const endsAt = performance.now() + milliseconds;
      return this.#rate(() => performance.now() < endsAt, round);
    };
    await rateFor(seconds * 500);
    return rateFor(seconds * 1000);
  }

  async #rate(isWanted: (index: number) => boolean, round: Round): Promise<number> {
    const startedAt = performance.now();
    let count = 0;
    const work = async (client: RawClient): Promise<void> => {
      while (isWanted(count)) await round(client, count++);
    };
    await Promise.all(this.#clients.map(work));
    return (count * 1000) / (performance.now() - startedAt);
  }
}
