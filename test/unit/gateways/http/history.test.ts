import { expect, test } from "vitest";
import {
  ClusterObserver,
  sumMeasures,
  sumQueueMeasures,
} from "../../../../src/gateways/http/observation/cluster-observer.ts";
import { FULL_RETENTION, History } from "../../../../src/gateways/http/observation/history.ts";
import { Trend } from "../../../../src/gateways/http/observation/trend.ts";
import { systemClock } from "../../../../src/runtime/clock.ts";
import { silentLogger } from "../../../../src/runtime/logger.ts";

const MOMENTS = [20_000, 15_000, 10_000, 5000];

function node(nodeName: string, samples: (number | null)[] | undefined, lastLinkedAt = {}) {
  const figure = { value: 0, rate: 0, samples };
  const measures = { lengths: { messages: figure }, msg_rates: { publish: figure } };
  return {
    nodeName,
    lastLinkedAt: new Map(Object.entries(lastLinkedAt)),
    observe: async () => (samples ? [{ measures }] : Promise.reject(new Error("down"))),
  };
}

async function past(subject: "vhost" | "queue", ...observers) {
  const history = { lengths: MOMENTS, msg_rates: MOMENTS };
  const observations = await new ClusterObserver(() => observers, systemClock, silentLogger).observe(subject, {
    history,
  });
  const { lengths, msg_rates } = (subject === "queue" ? sumQueueMeasures : sumMeasures)(observations);
  return { lengths: lengths!.messages.samples, published: msg_rates!.publish.samples };
}

test("a sum is unknown, and not smaller, for the time in which a lost or restarted node had a share in it", async () => {
  const lost = await past("vhost", node("a", [4, 3, 2, 1], { b: 10_000 }), node("b", undefined));
  expect(lost).toEqual({ lengths: [4, 3, null, null], published: [4, 3, null, null] });
  const restarted = await past("vhost", node("a", [4, 3, 2, 1], { b: 20_000 }), node("b", [10, null, null, null]));
  expect(restarted.lengths).toEqual([14, null, null, null]);
});

test("a queue's past length comes from the node that led it then, if that one still answers", async () => {
  const nodes = [node("a", [9, null, null, null], { c: 15_000 }), node("b", [null, null, 7, 6]), node("c", undefined)];
  expect((await past("queue", ...nodes)).lengths).toEqual([9, null, 7, 6]);
});

test("the messages that a new leader finds are neither growth nor a rate", () => {
  const [history, queue] = [new History(), {}];
  const trendAt = (moment: number) => new Trend(history, queue, 0, moment, moment + 1000);
  history.record(queue, 0, [NaN], FULL_RETENTION);
  expect([trendAt(100_000).growth(0, 500), trendAt(100_000).rate(0, 500)]).toEqual([0, 0]);
  history.record(queue, 105_000, [500], FULL_RETENTION);
  expect([trendAt(105_000).growth(0, 500), trendAt(105_000).rate(0, 500)]).toEqual([0, 0]);
  expect(trendAt(120_000).growth(0, 502)).toBe(2);
});
