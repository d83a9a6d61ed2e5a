import type { Broker, BrokerName, Setup } from "./brokers.ts";
import type { Figure } from "./table.ts";

/** One measurement that can be chosen on the command line, by its name or its group. */
export interface NamedLoad {
  name: string;
  group:
    | "catch-up"
    | "core"
    | "cluster"
    | "depth"
    | "encryption"
    | "failover"
    | "features"
    | "floor"
    | "mqtt"
    | "operations"
    | "stomp"
    | "stream"
    | "wide";
  figures: Figure[];
  /** The other broker is left out. */
  only?: BrokerName;
  /** If it differs from that of the group. */
  setup?: Setup;
  /** Gets a broker that has just started, and returns one value for each figure. */
  measure(broker: Broker, seconds: number, scale: number): Promise<number[]>;
}

/** Some of a load's figures. */
export type Part = Pick<NamedLoad, "figures" | "measure">;

/** A load whose parts share a broker, one after the other. */
export function inSequence(group: NamedLoad["group"], name: string, setup: Setup, parts: Part[]): NamedLoad {
  return {
    name,
    group,
    setup,
    figures: parts.flatMap(({ figures }) => figures),
    async measure(broker, seconds, scale) {
      const values: number[] = [];
      for (const part of parts) values.push(...(await part.measure(broker, seconds, scale)));
      return values;
    },
  };
}
