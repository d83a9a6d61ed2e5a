import type { VirtualHost } from "../../vhost/virtual-host.ts";
import { LazyList, MAX_PAGE_SIZE } from "./listing.ts";
import type { Observation } from "./observation/observer.ts";
import { type ApiCall, compareNames } from "./route.ts";
import { mapInSlices, sortInSlices } from "./slices.ts";

/** Lists the queues or exchanges of the user's vhosts by name. The nodes are asked only about those that are shown. */
export async function listByVhost<Of extends "queue" | "exchange", Thing extends { readonly name: string }>(
  { clusterObserver, clock, vhosts, optionalPart }: ApiCall,
  subject: Of,
  thingsOf: (vhost: VirtualHost) => Thing[],
  show: (thing: Thing, observations: readonly Observation<Of>[], vhost: VirtualHost) => object,
): Promise<object> {
  const entries: { name: string; thing: Thing; vhost: VirtualHost }[] = [];
  for (const vhost of vhosts) {
    const things = await sortInSlices(clock, thingsOf(vhost), compareNames);
    for (const thing of things) entries.push({ name: thing.name, thing, vhost });
  }
  return new LazyList(entries, async (chosen) => {
    const names = chosen.length <= MAX_PAGE_SIZE ? [...new Set(chosen.map(({ name }) => name))] : undefined;
    const observationsOf = await clusterObserver.observeByName(subject, { vhost: optionalPart("vhost"), names });
    return mapInSlices(
      clock,
      chosen,
      ({ name, thing, vhost }) =>
        () =>
          show(thing, observationsOf(vhost.name, name), vhost),
    );
  });
}
