import { expect, test } from "vitest";
import { parseAddress } from "../../../../src/cli/perf/address.ts";
import { runLoad } from "../../../../src/cli/perf/run.ts";
import { StompDriver } from "../../../../src/cli/perf/stomp/stomp-driver.ts";
import { loadOf } from "../../../support/perf.ts";
import { start } from "./fixture.ts";

test.for([
  ["tcp", "--size 256"],
  ["ws", "--size 256"],
  ["tcp", "--queues 3 --persistent --properties --confirm 100 --ack 7 --prefetch 50"],
  ["ws", "--queue-type quorum --confirm 100 --ack 1"],
])("perf counts every message over %s with %s", async ([transport, flags]) => {
  const address = parseAddress((await start()).urls[transport]);
  const load = loadOf(`--count 3000 ${flags}`);
  const result = await runLoad(load, (onFailure) => new StompDriver(address, load, onFailure));
  expect(result).toMatchObject({ ok: true, broker: expect.stringMatching(/^Leveret /), counts: { consumed: 3000 } });
});
