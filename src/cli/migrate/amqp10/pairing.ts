import { editTable } from "../../../protocols/amqp091/field-table.ts";
import { field } from "../../../protocols/amqp091/field-value.ts";
import type { Delivery } from "../../../protocols/amqp091-client/delivery.ts";
import { DELIVERY_COUNT, fingerprintOf, type Preview } from "./preview.ts";

/**
 * The previews of the deliveries, from the first on and for as long as there is no doubt. Between the two reads messages
 * may have expired, arrived or gone to others. Those with the same fingerprint are told apart by their order, but only if
 * all have come again and `isExact` says that no later message can have taken the place of one.
 */
export function pair(deliveries: readonly Delivery[], previews: readonly Preview[], isExact: boolean): Preview[] {
  // What was previewed has been given back, and so is marked as redelivered.
  const fingerprints = deliveries.map((each) => (each.isRedelivered ? fingerprintOf(each) : ""));
  const arrivals = new Map<string, number>();
  for (const each of fingerprints) arrivals.set(each, (arrivals.get(each) ?? 0) + 1);
  const groups = new Map<string, Preview[]>(previews.map(({ fingerprint }) => [fingerprint, []]));
  for (const each of previews) groups.get(each.fingerprint)!.push(each);
  for (const [fingerprint, alike] of groups) {
    const isComplete = isExact && arrivals.get(fingerprint) === alike.length;
    if (!isComplete && !alike.every((each) => hasSameEnvelope(each, alike[0]!))) groups.delete(fingerprint);
  }
  const paired: Preview[] = [];
  for (const fingerprint of fingerprints) {
    const preview = groups.get(fingerprint)?.shift();
    if (!preview) break;
    paired.push(preview);
  }
  return paired;
}

/** Adds what only AMQP 1.0 showed, and takes away the traces of the preview. */
export function complete(delivery: Delivery, preview: Preview, countsDeliveries: boolean): void {
  const { envelope, footerBytes, isRedelivered, deliveryCount } = preview;
  delivery.isRedelivered = isRedelivered;
  if (envelope) {
    delivery.setEnvelope(envelope);
    delivery.bodyLength -= footerBytes;
  }
  const given = countsDeliveries ? delivery.readProperty("headers") : undefined;
  if (!given) return;
  const count = deliveryCount === undefined ? undefined : field.integer(deliveryCount);
  const headers = editTable(given, new Map([[DELIVERY_COUNT, count]]));
  delivery.editProperties({ headers: headers.length > 0 ? headers : undefined });
}

function hasSameEnvelope({ envelope: left }: Preview, { envelope: right }: Preview): boolean {
  return left && right ? left.equals(right) : left === right;
}
