import type { VirtualHost } from "../../broker/virtual-host.ts";
import { MAX_PAGE_SIZE, Roll } from "./listing.ts";
import type { Observation } from "./observation/observer.ts";
import { type Call, compareNames } from "./route.ts";
import { mapInSlices, sortInSlices } from "./slices.ts";

/** Lists the queues or exchanges of the caller's vhosts by name. The nodes are asked only about those that are shown. */
export async function listByVhost<Of extends "queue" | "exchange", Thing extends { readonly name: string }>(
  { panel, clock, vhosts, optionalPart }: Call,
  subject: Of,
  thingsOf: (vhost: VirtualHost) => Thing[],
  show: (thing: Thing, shares: readonly Observation<Of>[], vhost: VirtualHost) => object,
): Promise<object> {
  const entries: { name: string; thing: Thing; vhost: VirtualHost }[] = [];
  for (const vhost of vhosts) {
    const things = await sortInSlices(clock, thingsOf(vhost), compareNames);
    for (const thing of things) entries.push({ name: thing.name, thing, vhost });
  }
  return new Roll(entries, async (chosen) => {
    const names = chosen.length <= MAX_PAGE_SIZE ? [...new Set(chosen.map(({ name }) => name))] : undefined;
    const sharesOf = await panel.shares(subject, { vhost: optionalPart("vhost"), names });
    return mapInSlices(
      clock,
      chosen,
      ({ name, thing, vhost }) =>
        () =>
          show(thing, sharesOf(vhost.name, name), vhost),
    );
  });
}
