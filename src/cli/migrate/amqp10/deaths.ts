import type { FieldValue } from "../../../protocols/amqp091/field-table.ts";
import { field } from "../../../protocols/amqp091/field-value.ts";
import { toTable } from "../../../protocols/amqp10/field-values.ts";
import { entriesOf, itemsOf, mapOf, numberOf, type Value } from "../../../protocols/amqp10/values.ts";

/** The annotation `x-opt-deaths` as the header `x-death`, in which Leveret keeps a message's history. */
export function deathsAsHeader(annotation: Value): FieldValue {
  return field.array(
    itemsOf(annotation).map((death) => {
      const { "first-time": time, ttl, ...same } = Object.fromEntries(entriesOf(death));
      return field.table(toTable(mapOf({ ...same, time, "original-expiration": numberOf(ttl)?.toString() })));
    }),
  );
}
